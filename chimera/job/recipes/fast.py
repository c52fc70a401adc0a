"""The fast recipe: it spends a given time as well as it can."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

from chimera.backbones.architectures import named_model
from chimera.core.predictions import Predictions
from chimera.core.schedule import CLOSING_SECONDS
from chimera.core.space import Space
from chimera.core.tasks import Sample
from chimera.core.trials import Trial
from chimera.job.plan import Fingerprint, Plan, describe, make_plan
from chimera.job.recipes.workflow import Context
from chimera.job.search import Search
from chimera.models.network import budgets
from chimera.models.network.family import Sources
from chimera.models.network.fine_tuned import FineTuned
from chimera.models.probe.space import at_side, ordered
from chimera.results.pool import scorer_of
from chimera.results.short_of_time import log_needed_limit
from chimera.search.colony import Bees, Colony
from chimera.search.context import Limits, SearchContext
from chimera.search.rules import SelectionRules
from chimera.search.table import Table

log = logging.getLogger(__name__)
_UNTIMED_ITERATIONS = 2


def search_context(context: Context, sample: Sample) -> SearchContext:
    settings, truth = context.settings, context.journal.truth

    def predictions(trial: Trial) -> Predictions:
        """The search never reads the validation rows that are held back."""
        on_val, on_train = context.evaluator.out_of_sample(trial)
        return Predictions.join(on_train, on_val, len(truth.trained), slice(truth.searched))

    scorer, rules = scorer_of(truth, settings.huber_delta), settings.part(SelectionRules)
    bees, most = settings.part(Bees), max(settings.members, settings.min_members)
    if bees.iterations is None and not settings.limit_seconds:
        bees = replace(bees, iterations=_UNTIMED_ITERATIONS)
    return SearchContext(
        evaluate=context.evaluator.evaluate,
        clock=context.clock,
        table=Table(scorer, predictions, rules, most, settings.tuning.contribution),
        sample=sample,
        groups=context.train_groups,
        held_out=truth.rows,
        space=settings.part(Space),
        limits=settings.part(Limits),
        bees=bees,
        tuning=settings.tuning,
    )


def search(context: Context, sample: Sample, key: str, to_come: int) -> Iterator[Colony]:
    """One of a job's searches, in its share of the time left. Only the first has probes."""
    settings, first = context.settings, to_come == context.settings.batches
    networks = Sources(context.evidence.task, settings.from_scratch, context.checkpoints)
    rows = (len(context.train_groups), *context.journal.truth.rows)
    job = Fingerprint(networks, context.probes if first else None, rows, settings.part(Space))
    plan = _plan(context, job, to_come) if first else Plan()
    reserve = max(context.clock(key).left or 0, 0) * (1 - 1 / to_come)
    return iter(Search(replace(search_context(context, sample), reserve=reserve), job, plan, key))


def _plan(context: Context, job: Fingerprint, searches: int) -> Plan:
    """Make, print and log the plan. Its size comes from timing a batch near the likely one."""
    clock, executor = context.clock, context.evaluator.executor

    def planned(reading: str) -> Plan:
        speed = clock(reading)
        return make_plan(job, speed, math.inf if speed.left is None else speed.left / searches)

    guess = planned("guess")
    if job.probes and guess.colony_seconds and "plan" not in clock:
        side = math.sqrt(math.prod(ordered(guess.portfolio[0])[0].source.size))
        passes = [at_side(backbone, job.task, side) for backbone in job.probes.backbones]
        with context.evaluator.signals.interruptible():
            clock.observe_passes(executor.time_passes(passes, job.probes.levels))
    plan = planned("plan")
    text = "\n".join(describe(plan, job, executor.device_name()))
    log.info("%s", text)
    context.journal.run.log(tags={"plan": text})
    if plan.missing_seconds > 0:
        limit = clock.end + CLOSING_SECONDS
        log_needed_limit(context.journal.run, limit + searches * plan.missing_seconds)
    return plan


def member(
    context: Context, sample: Sample, key: str, to_come: int, delta: float | None
) -> list[Trial]:
    """One copy of the hand-designed network, in its share of the time left."""
    searching, speed, parent = search_context(context, sample), context.clock(key), None
    if context.checkpoints:
        start = context.checkpoints[0]
        genome, parent = start.genome, start.key
        if not start.ready:
            seconds = budgets.round_seconds(searching, genome, speed, to_come)
            time = budgets.training_time(searching, speed, seconds)
            if speed.left is not None:
                time = budgets.training_time(searching, speed, speed.left / to_come, scored=True)
            genome = FineTuned(searching.space, searching.tuning).sized(genome, time)
    else:
        genome = named_model(context.settings.model, context.evidence.task, searching.space)
    genome = budgets.family(searching, genome).trainable(genome)
    budget = budgets.budget(
        searching, genome, speed, budgets.round_seconds(searching, genome, speed, to_come)
    )
    task = replace(budgets.long_fit(searching, key, genome, parent, budget), delta=delta)
    return searching.evaluate(
        [budgets.to_the_deadline(searching, task, speed) if to_come == 1 else task]
    )
