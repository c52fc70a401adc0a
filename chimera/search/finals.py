"""The fast recipe's last stage: grow the search's survivors, and train them for long."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chimera.config import Settings
from chimera.core.speed import Clock, Speed, image_work
from chimera.core.tasks import Budget, Fit, Refit, Sample, Scored, TrainTask
from chimera.core.trials import Evaluate, Trial
from chimera.runtime.genome import Conv, Genome, Residual, convolutions
from chimera.runtime.shapes import cost, mflops
from chimera.search import screening
from chimera.spaces.edits import map_convolutions, splice, within_bounds
from chimera.spaces.fast_mutations import possible_augmentations, scale_channels
from chimera.spaces.transfer import Allowance, sized_to, thawed, wanted_images

# An augmentation pays only once the network has seen each image about this often.
PAYS_AFTER = {
    "hflip": 2,
    "vflip": 2,
    "transpose": 2,
    "shift": 3,
    "far-shift": 20,
    "warp": 20,
    "cutout": 50,
}
_FACTORS = (1, 1.25, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8)
_DEEPEN_FROM = 64  # once no layer is narrower than this, each stage also gains a residual block
_WEIGHTS_PER_ROW = 250
_CLOSE = 1.4  # a survivor gets a turn if its loss is within this factor of the leader's
_GAINED = 0.9
_PRETRAINED_HASTE = 4  # it learns an image by heart this many times sooner
_REFIT_ROWS = 3000  # with more training rows, the validation rows add little
_BEFORE_REFIT = 0.35  # a finalist's share of the time that it and its refit have
_BRIEF_TEST = 64


def worth_adopting(genome: Genome, epochs: float, settings: Settings) -> tuple[str, ...]:
    """The augmentations that would pay in this many epochs, should they prove harmless."""
    if settings.augment != "auto":
        return ()
    epochs *= _PRETRAINED_HASTE if genome.pretrained else 1
    missing = [name for name in possible_augmentations(genome) if name not in genome.augment]
    if not within_bounds(replace(genome, augment=("hflip",)), settings) and settings.max_mflops:
        missing = [name for name in missing if "flip" not in name]  # a flip doubles the cost
    return tuple(name for name in missing if name in PAYS_AFTER and epochs >= PAYS_AFTER[name])


def grow(genome: Genome, speed: Speed, seconds: float, rows: int, settings: Settings) -> Genome:
    """The largest copy that still trains for long enough. It computes the same function.

    Extra time is best split between size and steps, so a network of m times the work must be
    able to see sqrt(m) times the images.
    """
    rows *= genome.fresh_views
    epochs = 2 if genome.augment or settings.augment == "auto" else 1  # augmentation needs repeats
    grown, least = genome, max(epochs * rows, 50_000)
    for factor in _FACTORS:
        larger = _scaled(genome, factor)
        images = min(speed.images(larger, seconds), 2 * settings.max_epochs * rows)
        wanted = least * (image_work(larger) / image_work(genome)) ** 0.5
        too_big = cost(larger).params > _WEIGHTS_PER_ROW * rows
        if images < wanted or too_big or not within_bounds(larger, settings):
            break
        grown = larger
    return grown


def _scaled(genome: Genome, factor: float) -> Genome:
    genome = map_convolutions(
        genome, lambda c: replace(c, channels=max(c.channels, scale_channels(c.channels, factor)))
    )
    wide = all(conv.channels >= _DEEPEN_FROM for conv in convolutions(genome.layers))
    for at, layer in reversed(list(enumerate(genome.layers))):
        if wide and isinstance(layer, Conv) and layer.pool > 1:
            block = Residual(f"{layer.id}_branch", (Conv("conv", layer.channels),))
            if all(other.id != block.id for other in genome.layers):
                genome = splice(genome, at + 1, at + 1, block)
    return genome


def _turns(survivors: list[Trial]) -> Iterator[Trial]:
    return itertools.cycle(t for t in survivors if t.val_loss <= _CLOSE * survivors[0].val_loss)


@dataclass(frozen=True)
class Finals:
    """Trains rounds of `lanes` networks, in equal shares of the time down to `reserve`."""

    evaluate: Evaluate
    clock: Clock
    settings: Settings
    sample: Sample
    val_rows: int
    test_rows: int
    reserve: float = 0.0
    lanes: int = 1

    @property
    def scored_rows(self) -> int:
        return self.val_rows + self.test_rows

    def train(
        self, jobs: Sequence[TrainTask], to_come: int, before_refit: bool = False
    ) -> list[Trial]:
        """Train one of the `to_come` rounds that share the time left."""
        speed, rows = self.clock(jobs[0].key), len(self.sample.rows)

        def budgeted(job: TrainTask) -> TrainTask:
            # Its refit scores every test row, and twice if a flip is adopted by then.
            scored = replace(job.genome, augment=("hflip",)) if before_refit else job.genome
            seconds = self._share(scored, speed, to_come)
            rows_scored = Scored()
            part = _BEFORE_REFIT if before_refit else 1
            budget = speed.budget(job.genome, part * seconds, rows, self.settings, fill=True)
            if (
                before_refit
                and speed.scoring_seconds(job.genome, self.scored_rows) > 0.02 * seconds
            ):
                rows_scored = Scored(None, _BRIEF_TEST)
            epochs = min(speed.images(job.genome, seconds) / rows, self.settings.max_epochs)
            adopt = set(getattr(job, "adopt", ())) & set(
                worth_adopting(job.genome, epochs, self.settings)
            )
            return screening.budgeted(job, budget, rows_scored, tuple(sorted(adopt)))

        return self.evaluate([budgeted(job) for job in jobs])

    def run(self, survivors: list[Trial], rounds: int, key: str) -> Iterator[list[Trial]]:
        """A finalist that clearly gained goes on training. Otherwise the next survivor has a turn.

        A restart at the full rate moves a network far enough to give the ensemble a new member,
        and on hard tasks the training adds up.
        """
        turns, rows = _turns(survivors), len(self.sample.rows)
        parents, adopt = list(itertools.islice(turns, self.lanes)), tuple(PAYS_AFTER)
        schedule, bounds = self._schedule(survivors[0].task.genome, rounds, f"{key}/final")
        for done, names in enumerate(schedule):
            parents, to_come = parents[: len(names)], len(schedule) - done
            speed, jobs = self.clock(f"{names[0]}/size"), []
            for name, parent in zip(names, parents, strict=True):
                genome = parent.task.genome
                if parent in survivors:
                    genome = grow(genome, speed, self._share(genome, speed, to_come), rows, bounds)
                jobs.append(self._child(name, parent, genome, adopt))
            trials = self.train(jobs, to_come)
            for lane, (job, parent) in enumerate(zip(jobs, parents, strict=True)):
                if trials[lane].failure and job.mutations:  # perhaps it outgrew the memory
                    plain = self._child(f"{job.key}/retry", parent, parent.task.genome, job.adopt)
                    [trials[lane]] = self.train([plain], to_come)
                trial = trials[lane]
                if (
                    trial.task.genome.augment != job.genome.augment
                    and trial.val_loss > parent.val_loss
                ):
                    adopt = ()  # what looked harmless was not
                parents[lane] = trial if trial.val_loss < _GAINED * parent.val_loss else next(turns)
            yield trials

    def fine_tune(self, survivors: list[Trial], key: str) -> Iterator[list[Trial]]:
        """Thaw pretrained survivors and train them. With few rows, a refit follows each."""
        settings, rows = self.settings, len(self.sample.rows)
        leader, turns = thawed(survivors[0].task.genome), _turns(survivors)
        speed, wanted = self.clock(f"{key}/tuned"), 2 * wanted_images(rows)
        counts = range(1, settings.members + 1)
        rounds = sum(self.allowance(leader, speed, n).images(leader) >= wanted for n in counts)
        schedule, bounds = self._schedule(leader, rounds, f"{key}/tuned")
        refits = settings.refit and rows <= _REFIT_ROWS and settings.batches == 1
        everything = Sample(np.arange(rows + self.val_rows))
        for done, names in enumerate(schedule):
            speed, jobs = self.clock(f"{names[0]}/size"), []
            for name, parent in zip(names, turns, strict=False):
                genome = thawed(parent.task.genome)
                allowance = self.allowance(genome, speed, len(schedule) - done)
                # The search sized it already, so it shrinks only if it is far too slow.
                genome = sized_to(genome, allowance, bounds, share=2 / 3)
                jobs.append(self._child(name, parent, genome, tuple(PAYS_AFTER)))
            own = replace(self, reserve=(speed.left or 0) - allowance.seconds)
            yield (trials := own.train(jobs, 1, refits))
            done_well = [trial.task for trial in trials if refits and not trial.failure]
            if done_well:
                again = [
                    Refit(f"{j.key}/refit", j.genome, everything, j.key, budget=Budget(0, 2))
                    for j in done_well
                ]
                yield own.train(again, 1)

    def _child(self, key: str, parent: Trial, genome: Genome, adopt: tuple[str, ...]) -> TrainTask:
        grown = ("grow",) if genome != parent.task.genome else ()
        return Fit(
            key, genome, self.sample, parent.task.key, grown, budget=Budget(0, 2), adopt=adopt
        )

    def allowance(self, genome: Genome, speed: Speed, to_come: int) -> Allowance:
        """What one of the `to_come` networks that share the time left may use."""
        if speed.left is None:
            return Allowance(speed, self._share(genome, speed, 1), len(self.sample.rows), 0)
        seconds = (speed.left - self.reserve) / to_come
        return Allowance(speed, seconds, len(self.sample.rows), self.scored_rows)

    def _schedule(
        self, genome: Genome, rounds: int, prefix: str
    ) -> tuple[list[list[str]], Settings]:
        """The keys of each round's members, as far as the settings allow, and each one's bounds."""
        settings = self.settings
        count = min(max(max(rounds, 1) * self.lanes, settings.min_members), settings.members)
        if limit := settings.max_mflops:
            count = max(1, min(count, int(limit / mflops(genome))))
        names = [f"{prefix}{number + 1}" for number in range(count)]
        # Half the allowance, since a network that adopts a flip predicts twice.
        bounds = settings.model_copy(update={"max_mflops": limit and limit / count / 2})
        return [names[at : at + self.lanes] for at in range(0, count, self.lanes)], bounds

    def _share(self, genome: Genome, speed: Speed, to_come: int) -> float:
        if speed.left is None:  # time for `max_epochs`, with some to spare
            return 2 * self.settings.max_epochs * len(self.sample.rows) / speed.images(genome, 1)
        share = (speed.left - self.reserve) / to_come
        overhead = speed.per_job + speed.scoring_seconds(genome, self.scored_rows)
        return max(share - overhead, share / 2, 0.01)
