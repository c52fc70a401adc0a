"""The fast recipe: screen diverse starts, let the colony improve the best, then train them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chimera.config import Settings
from chimera.core.seeds import rng_for
from chimera.core.speed import Clock, Speed
from chimera.core.tasks import Budget, Checkpoint, Fit, Sample, Score, TrainTask
from chimera.core.trials import Evaluate, Trial, best_first
from chimera.runtime.genome import Genome
from chimera.runtime.task import Task
from chimera.search.colony import Colony, search
from chimera.search.finals import Finals, worth_adopting
from chimera.search.plan import LEAST_STARTS, Plan, plan
from chimera.search.screening import Screen
from chimera.spaces.designs import designs, sized
from chimera.spaces.transfer import Allowance, first_trials

_UNTIMED_ITERATIONS = 2
_SETTLED_TRIALS = 4
_EPOCHS_EACH, _LEAST_IMAGES = 32, 40_000  # what a finalist needs before there is another
_MANY_ROWS = 3000  # beyond this it needs more, since it grows with the data
_TUNING_SHARE = 0.9  # of the time, once only pretrained networks are left
_SPARE_SHARE = 0.2
_FIRST_DESIGNS = 3  # these meet the pretrained networks before any more are tried
# A brief trial understates a pretrained network, since it trains only the output layer. A family
# stays in the running while its loss is within this factor of the other's, chance aside.
_SCRATCH_STAYS, _PRETRAINED_STAYS = 1.2, 1.4


def fast_search(
    evaluate: Evaluate,
    clock: Clock,
    task: Task,
    held_out: tuple[int, int],
    sample: Sample,
    settings: Settings,
    key: str,
    searches_left: int = 1,
    origins: Sequence[Checkpoint] = (),
    judged: int | None = None,
) -> Iterator[Colony]:
    """Like `search`. In the last colony, the finalists are the population.

    `held_out` counts the validation and the test rows, which take time to score. `judged`
    counts the predictions behind a validation loss, where those are fewer than its rows.
    """
    speed, scored_rows = clock(f"{key}/plan"), sum(held_out)
    budget = plan(task, len(sample.rows), judged or held_out[0], speed, settings, searches_left)
    screen = Screen(evaluate, clock, settings, sample, scored_rows, budget)
    genomes: Iterator[Genome] = iter(())
    if settings.from_scratch:
        genomes = starting_genomes(task, speed, budget, settings, key)
    if origins:
        allowance = Allowance(speed, _TUNING_SHARE * budget.seconds, len(sample.rows), scored_rows)
        screen(_origin_jobs(origins, allowance, budget, sample, settings, key))
        genomes, first = itertools.tee(genomes)
        _try_designs(screen, first, _FIRST_DESIGNS, sample, key)
        if not _families(list(screen.trials.values()), budget)[1]:
            genomes = iter(())
            budget = screen.plan = replace(
                budget,
                final_seconds=max(budget.final_seconds, allowance.seconds),
                population=settings.population or min(budget.population, max(2, speed.workers)),
            )
    colony = Colony(())
    for colony in explore(screen, genomes, budget, speed, sample, settings, key):
        yield colony
    starts = [trial for trial in screen.trials.values() if "/from" in trial.task.key]
    survivors = list(dict.fromkeys([*(colony.networks or screen.trials.values()), *starts]))
    tuned, scratch = _families(_ranked(survivors, screen, budget, key), budget)
    if tuned and scratch and settings.members == 1:
        tuned, scratch = (tuned, []) if tuned[0].val_loss < scratch[0].val_loss else ([], scratch)
    for family in filter(None, (tuned, scratch)):  # selection can then fall back on the leader
        family[0] = screen.fully_scored(
            family[0], speed, f"{key}/leader{'-tuned' * (family is tuned)}"
        )
    finals = Finals(evaluate, clock, settings, sample, *held_out, budget.reserve, speed.workers)
    trained: list[Trial] = []
    outsiders = (
        []
        if tuned or settings.members == 1
        else [t for t in best_first(starts) if t.task.genome.pretrained]
    )
    for phase in _finalists(finals, tuned, scratch, outsiders, screen.plan, key):
        trained += phase
        yield Colony(tuple(trained), (*tuned, *scratch), colony.accepted)


def _finalists(
    finals: Finals,
    tuned: list[Trial],
    scratch: list[Trial],
    outsiders: list[Trial],
    budget: Plan,
    key: str,
) -> Iterator[list[Trial]]:
    """Where both families are left they share the time, since they make different mistakes.

    Pretrained `outsiders`, which seemed clearly behind, get what time the others cannot use.
    """
    settings, rows, share = finals.settings, len(finals.sample.rows), 1.0
    if tuned:
        share = min(max(3 * _EPOCHS_EACH / budget.final_epochs, 0.3), 0.5) if scratch else 0
        reserve = finals.reserve + share * budget.final_seconds
        yield from replace(finals, reserve=reserve).fine_tune(tuned, key)
    if scratch:
        # With nothing to augment, a long training only overfits, and more members are worth more.
        augments = scratch[0].task.genome.augment or settings.augment == "auto"
        epochs = _EPOCHS_EACH * max(rows / _MANY_ROWS, 1) ** 0.4 / (1 if augments else 3)
        rounds = int(share * budget.final_epochs / max(epochs, _LEAST_IMAGES / rows))
        yield from finals.run(scratch, rounds, key)
    spare = (finals.clock(f"{key}/spare").left or 0) - finals.reserve
    if outsiders and spare > _SPARE_SHARE * budget.seconds:
        yield from finals.fine_tune(outsiders, key)


def _families(trials: list[Trial], budget: Plan) -> tuple[list[Trial], list[Trial]]:
    """The pretrained networks and the others, without a family that is clearly behind."""
    tuned = [t for t in trials if t.task.genome.pretrained and not t.failure]
    scratch = [t for t in trials if not t.task.genome.pretrained and not t.failure]
    first, second = (min((t.val_loss for t in ts), default=math.inf) for ts in (tuned, scratch))
    return (
        tuned if first <= _PRETRAINED_STAYS * budget.chance * second else [],
        scratch if second <= _SCRATCH_STAYS * budget.chance * first else [],
    )


def _origin_jobs(
    origins: Sequence[Checkpoint],
    allowance: Allowance,
    budget: Plan,
    sample: Sample,
    settings: Settings,
    key: str,
) -> list[TrainTask]:
    """Every origin's first choice comes before any second one."""
    choices = [
        [(o, o.genome)]
        if o.ready
        else [(o, g) for g in first_trials(o.genome, allowance, budget.trial_seconds, settings)]
        for o in origins
    ]
    ordered = filter(None, itertools.chain(*itertools.zip_longest(*choices)))
    return [
        (Score if o.ready else TrainTask)(f"{key}/from{n}", genome, sample, o.key)
        for n, (o, genome) in enumerate(ordered, 1)
    ]


def starting_genomes(
    task: Task, speed: Speed, budget: Plan, settings: Settings, key: str
) -> Iterator[Genome]:
    """An endless supply, the listed designs first."""

    def affordable(genome: Genome) -> bool:
        return speed.images(genome, budget.trial_seconds) >= budget.trial_images

    for design in designs(task, rng_for(settings.seed, f"{key}/designs")):
        if genome := sized(design, task, settings, affordable):
            yield genome


def _try_designs(
    screen: Screen, genomes: Iterator[Genome], count: int, sample: Sample, key: str
) -> None:
    distinct = dict.fromkeys(itertools.islice(genomes, count))
    jobs = [TrainTask(f"{key}/design{n}", genome, sample) for n, genome in enumerate(distinct, 1)]
    screen([job for job in jobs if job.key not in screen.seen])


def explore(
    screen: Screen,
    genomes: Iterator[Genome],
    budget: Plan,
    speed: Speed,
    sample: Sample,
    settings: Settings,
    key: str,
) -> Iterator[Colony]:
    """Try each start once. The best found the colony, which runs until its time is up."""
    genomes, first = itertools.tee(genomes)
    least = speed.workers * math.ceil(LEAST_STARTS / speed.workers)
    _try_designs(screen, first, min(budget.starts, least), sample, key)
    leaders = _ranked(list(screen.trials.values()), screen, budget, key)
    usual = leaders and leaders[0].task.key == f"{key}/design1"
    if budget.glimpse and usual and leaders[0].val_loss < budget.learnt_loss:
        # The usual design suits the data, which is ample, so training pays more than searching.
        screen.hurry(_SETTLED_TRIALS, f"{key}/settled")
        genomes = first
    else:
        _try_designs(screen, genomes, budget.starts, sample, key)
    tuned, scratch = _families(list(screen.trials.values()), budget)
    founders = _ranked(tuned + scratch, screen, budget, key)
    if not founders:
        return
    again = itertools.cycle(list(founders))
    epochs = budget.trial_images / len(sample.rows) * 4  # a slot gets about four trials

    def start(name: str, slot: int) -> TrainTask:
        if not founders and (genome := next(genomes, None)):
            return TrainTask(name, genome, sample)
        founder = (founders.pop(0) if founders else next(again)).task
        # Every other slot adopts nothing, in case the label depends on what has yet to be learnt.
        adopts = not slot % 2 and not founder.genome.all_frozen
        adopt = worth_adopting(founder.genome, epochs, settings) if adopts else ()
        return Fit(name, founder.genome, sample, founder.key, budget=Budget(0, 2), adopt=adopt)

    iterations = settings.iterations
    if iterations is None:  # the clock ends a timed search long before this
        iterations = _UNTIMED_ITERATIONS if speed.left is None else 10 * budget.starts
    counts = {"population": budget.population, "iterations": iterations}
    for colony in search(screen, start, sample, settings.model_copy(update=counts), settings, key):
        yield colony
        if screen.out_of_time:
            return


def _ranked(trials: list[Trial], screen: Screen, budget: Plan, key: str) -> list[Trial]:
    def loss(trial: Trial) -> float:
        favoured = screen.founder(trial) in (f"{key}/design1", f"{key}/from1")
        return trial.val_loss * (budget.design_margin if favoured else 1)

    return sorted(best_first(trials), key=loss)
