"""The steps of a job whose run is open: train, select, publish."""

import logging
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from chimera.config import Settings
from chimera.core.schedule import CLOSING_SECONDS, grace_seconds
from chimera.core.speed import Speed
from chimera.core.trials import Ensemble, Stop
from chimera.data.manifest import Manifest
from chimera.errors import ChimeraError, Interrupted
from chimera.job.clock import JobClock
from chimera.job.evaluator import Evaluator
from chimera.job.journal import Bookkeeping, Journal
from chimera.job.parameters import applicable
from chimera.job.recipes import segment
from chimera.job.recipes.workflow import Context, Workflow
from chimera.job.signals import Signals
from chimera.job.starts import Starts
from chimera.job.teaching import Teaching
from chimera.paper.boosting import Evidence
from chimera.reports.progress import progress_display
from chimera.reports.summary import Result
from chimera.results.figures import log_figures
from chimera.results.pictures import log_pictures
from chimera.results.pool import Pool, choose
from chimera.results.promotion import promote
from chimera.results.published import BY_CLASS, Published, register
from chimera.results.short_of_time import log_needed_limit
from chimera.runtime.votes import Votes
from chimera.search.rules import SelectionRules
from chimera.store import registry
from chimera.store.cleanup import clear_up
from chimera.store.ground_truth import GroundTruth, log_input, log_truth
from chimera.store.jobs import CLOCK, JobRecord, StoredJob, mark_finished, read_job, resume_command
from chimera.store.manifests import log_manifest
from chimera.store.runs import Run
from chimera.store.store import database_file
from chimera.workers.executor import Executor
from chimera.workers.memory import advice_for

log = logging.getLogger(__name__)
_UNUSED_SHARE = 0.1  # of the time limit; a job that leaves more says why


@dataclass(frozen=True)
class Job:
    """A job whose run is open.

    Each step finds out from the store whether an earlier process has done it.
    """

    workflow: Workflow
    run: Run
    starts: Starts
    settings: Settings
    truth: GroundTruth
    executor: Executor
    measure: Callable[[], Speed]
    signals: Signals
    teaching: Teaching | None

    def finish(self, started: float) -> Result:
        run, settings, name = self.run, self.settings, str(self.settings.name)
        stored = read_job(run.client, run.run_id)
        journal = Journal(run, self.truth, settings.part(Bookkeeping), self.starts.backbones)
        if len(journal):
            log.info("Resuming after %d candidates and %.0f s.", len(journal), journal.logged_at)
        else:
            run.log_settings(applicable(stored.record.settings, self.workflow.command))
            data, named = self.starts.data, settings.store_images
            log_truth(run, self.truth if named else replace(self.truth, notes=data.anonymous_notes))
            log_manifest(run, Manifest.of(self.starts.source, data), named)
            log_input(run, self.truth, settings.data)
        clock = self._clock(stored, started, journal.logged_at)
        if (limit := settings.limit_seconds) and clock.end > limit - CLOSING_SECONDS:
            log_needed_limit(run, 2 * (clock.end + CLOSING_SECONDS))  # starting up took all of it
        usage: dict[str, float] = {}
        if not (version := registry.final_result(run, name)):
            ensemble, usage = self._train(journal, clock)
            if self.signals.received:
                raise self._interrupted(journal, self.signals.received, stored.record)
            version = self._register(journal, ensemble, False, clock.deadline())
            early = limit and clock.seconds_left() > _UNUSED_SHARE * limit
            if early and not self.truth.task.finds_anomalies:  # their plan bounds an answer's time
                log.info(
                    "Ending %.0f s early: with these counts there is nothing left to gain. To use "
                    "the time, raise --members, --max-epochs or --iterations.",
                    clock.seconds_left(),
                )
        published = Published.read(run, version, journal.candidates, self.truth, settings)
        result = published.result(*promote(published, settings.promote))
        journal.close()
        if settings.figures and not self.truth.task.segments:
            log_figures(published)
        if settings.store_images and published.manifest:
            log_pictures(published, self.starts.data)
        if not database_file():  # a request that was sent twice leaves a spare run or model
            clear_up(run, name)
        run.log(usage | {"seconds": clock.elapsed()})
        if not (stored.record.series and settings.repeat == 1):  # that waits for the other repeats
            mark_finished(run)
        return replace(result, usage=usage)

    def _clock(self, stored: StoredJob, started: float, logged_at: float) -> JobClock:
        limit, paper = self.settings.limit_seconds, self.settings.recipe == "paper"
        return JobClock(
            end=limit - CLOSING_SECONDS if limit else math.inf,
            started=started,
            logged_at=logged_at,
            readings={key: Speed(**reading) for key, reading in stored.readings.items()},
            measure=Speed if paper else self.measure,  # that recipe reads only the time left
            record=lambda key, speed: self.run.log(tags={f"{CLOCK}{key}": asdict(speed)}),
        )

    def _train(self, journal: Journal, clock: JobClock) -> tuple[Ensemble | None, dict[str, float]]:
        """Run the workflow. Gives its ensemble, if it chose one, and where the time went."""
        settings, truth, starts = self.settings, self.truth, self.starts
        limit, expected = settings.limit_seconds, self.workflow.expected(settings)
        goal = truth.task.goal
        with progress_display(clock.elapsed, limit, len(journal), expected, goal) as on_trial:
            evaluator = Evaluator(
                executor=self.executor,
                clock=clock,
                journal=journal,
                signals=self.signals,
                checkpoints=starts.parents,
                on_trial=on_trial,
            )
            evidence = Evidence(
                task=truth.task,
                train_targets=starts.data.targets_of("train"),
                val_targets=truth.val,
                predict=evaluator.predict,
                val_groups=truth.val_groups,
                deciding=truth.deciding(settings.select_on),
            )
            context = Context(
                *(settings, evidence, evaluator, journal, clock, starts.checkpoints),
                starts.probes,
                train_groups=starts.data.groups_of(starts.data.rows["train"]),
                unets=starts.unets,
            )
            try:
                if self.teaching:
                    with self.signals.interruptible():
                        self.teaching.teach(self.run, self.executor, clock)
                ensemble = self.workflow.train(context)
            except Stop:
                ensemble = None
        journal.settle()
        self.run.log(_mutation_metrics(journal))
        if not evaluator.logging_seconds:
            return ensemble, {}
        return ensemble, {
            "training_share": evaluator.network_seconds / (clock.elapsed() - journal.logged_at),
            "logging_seconds_per_candidate": statistics.mean(evaluator.logging_seconds),
        }

    def _register(
        self, journal: Journal, ensemble: Ensemble | None, interim: bool, deadline: float = 0
    ) -> registry.Version:
        if not journal.has_candidates:
            mark_finished(self.run)
            raise ChimeraError(
                f"All {len(journal)} candidates failed ({', '.join(sorted(journal.failures))}). "
                + advice_for(journal.failures)
            )
        (members, votes), count = self._choose(journal, ensemble), len(journal.candidates)
        if not self.truth.task.segments:
            return register(self.run, self.settings, self.truth, members, votes, count, interim)
        measured = segment.measure(
            *(self.executor, self.run.client, members.candidates, votes, self.truth),
            deadline=(time.monotonic() if interim else deadline)
            + grace_seconds(self.settings.limit_seconds) / 2,
        )
        tags = {BY_CLASS: measured.by_class}
        about = members, votes, count, interim, tags, measured.metrics
        return register(self.run, self.settings, measured.truth, *about)

    def _choose(self, journal: Journal, ensemble: Ensemble | None) -> tuple[Pool, Votes]:
        if ensemble:
            members = [journal[member.task.key] for member in ensemble.members]
            return Pool.of(members, journal.predictions), ensemble.votes
        rules, most = self.settings.part(SelectionRules), self.workflow.most_members(self.settings)
        return choose(journal.candidates, journal.predictions, self.truth, rules, most)

    def _interrupted(self, journal: Journal, signal: int, record: JobRecord) -> Interrupted:
        """Register the best ensemble so far, unless the last interruption did."""
        run, settings, candidates = self.run, self.settings, journal.candidates
        hint = f"To go on, run: {resume_command(record)}"
        if not candidates:
            return Interrupted(f"Interrupted before any network had trained. {hint}", signal, None)
        log.info("Interrupted. Registering the best ensemble so far; Ctrl-C again skips that.")
        earlier = registry.results_of(run, str(settings.name))
        same = (
            version for version in earlier if version.tags["candidates"] == str(len(candidates))
        )
        version = next(same, None) or self._register(journal, None, interim=True)
        published = Published.read(run, version, candidates, self.truth, settings)
        result = published.result(*promote(published, settings.promote))
        return Interrupted(f"The job is unfinished. {hint}", signal, result)


def _mutation_metrics(journal: Journal) -> dict[str, float]:
    """How often a child with each kind of mutation took its parent's slot."""
    tried: Counter[str] = Counter()
    accepted: Counter[str] = Counter()
    for key, trial in journal.trials.items():
        kinds = set(trial.task.mutations) - {"grow"}
        tried.update(kinds)
        accepted.update(kinds if key in journal.accepted else ())
    return {
        f"mutation_{kind}_{figure}": value
        for kind, count in tried.items()
        for figure, value in (
            ("tried", count),
            ("accepted", accepted[kind]),
            ("acceptance", accepted[kind] / count),
        )
    }
