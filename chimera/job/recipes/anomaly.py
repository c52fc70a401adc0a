"""`gaggle` and `search` for anomalies: size the passes, print the plan, and search."""

import logging

from chimera.core.schedule import CLOSING_SECONDS
from chimera.core.tasks import Sample
from chimera.job.recipes.fast import search_context
from chimera.job.recipes.workflow import Context
from chimera.models.anomaly.search import PatchSearch
from chimera.models.portfolio import PORTFOLIO
from chimera.results.short_of_time import log_needed_limit

log = logging.getLogger(__name__)


def train(context: Context) -> None:
    sources, clock, journal = context.probes, context.clock, context.journal
    assert sources
    searching = search_context(context, Sample.everything(len(context.train_groups)))
    search, executor = PatchSearch(searching, sources), context.evaluator.executor
    if (guess := clock("guess")).left is not None and "plan" not in clock:
        likely = search.passes_at(search.largest_side(guess))[: len(sources.backbones)]
        with context.evaluator.signals.interruptible():
            clock.observe_passes(executor.time_passes(likely, sources.levels))
    speed = clock("plan")
    passes = search.passes_at(side := search.largest_side(speed))
    if speed.left is not None and side < PORTFOLIO.probes.usual_side:
        needed = search.seconds(search.passes_at(PORTFOLIO.probes.usual_side), speed)
        if needed > speed.left:
            log_needed_limit(journal.run, clock.end + CLOSING_SECONDS + needed - speed.left)
    read = "; ".join(
        "{} at {} x {} pixels".format(p.backbone.architecture, *p.size) for p in passes
    )
    last = "With no bad image to judge by, let the scorers vote evenly."
    if search.judged:
        last = (
            f"Let the bees edit the scorers, which {search.rows - search.good:,} bad images judge."
        )
    lines = (
        f"Plan, on {executor.device_name()}:",
        f"  1. Describe each patch of {search.images:,} images with {read}.",
        f"  2. Fit scorers to the patches of {search.good:,} good images.",
        f"  3. {last}",
    )
    log.info("%s", text := "\n".join(lines))
    journal.run.log(tags={"plan": text})
    for colony in search.run(passes):
        journal.follow(colony)
