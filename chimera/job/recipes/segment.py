"""`gaggle` and `search` for masks: search, and score the result."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from chimera.core.tasks import Sample
from chimera.core.trials import Ensemble, Trial
from chimera.job.outlining import PLAN, UNetSearch
from chimera.job.recipes.fast import search_context
from chimera.job.recipes.workflow import Context
from chimera.models.unet.space import designs
from chimera.reports.descriptions import kind_of
from chimera.runtime.genome import Genome
from chimera.runtime.votes import Votes
from chimera.store.candidates import Candidate
from chimera.store.ground_truth import GroundTruth
from chimera.store.models import read_weights
from chimera.store.store import Client
from chimera.workers.executor import Executor

log = logging.getLogger(__name__)
COUNTED_ROWS = 32  # of the validation images, which choose the least area that is counted


def train(context: Context) -> Ensemble | None:
    journal, truth, sources = context.journal, context.journal.truth, context.unets
    assert sources
    genes = designs(sources.backbones, context.settings.from_scratch, sources.levels)
    names = "; ".join(kind_of(Genome((), 0, (gene,))) for gene in genes)
    size = " x ".join(map(str, truth.task.shape[1:]))
    lines = [
        f"Plan, on {context.evaluator.executor.device_name()}, for images of up to {size} pixels:"
    ]
    lines += [f"  {n}. {step.format(designs=names)}" for n, step in enumerate(PLAN, 1)]
    log.info("%s", text := "\n".join(lines))
    journal.run.log(tags={"plan": text})

    def latency(trial: Trial) -> float:
        return journal[trial.task.key].metrics["latency_ms"] / 1000

    train, val = len(truth.trained), len(truth.val)
    rows = train + val, min(val, COUNTED_ROWS) + len(truth.test)
    search = UNetSearch(search_context(context, Sample.everything(train)), latency, rows)
    for colony in search.run(genes, sources.flips):
        journal.follow(colony)
    return search.result


@dataclass(frozen=True)
class Measured:
    """A result's scores on whole images, and its truth with the least areas that it counts."""

    truth: GroundTruth
    metrics: dict[str, float]
    by_class: dict[str, dict[str, float]]


def measure(
    executor: Executor,
    client: Client,
    members: Sequence[Candidate],
    votes: Votes,
    truth: GroundTruth,
    deadline: float,
) -> Measured:
    """Run the ensemble on whole images. The validation images choose what is counted."""
    log.info("Scoring the result on whole images.")
    models = [(m.genome, read_weights(client, m.model_id)) for m in members]
    on_val = executor.tally(models, votes.shares, "val", COUNTED_ROWS, deadline)
    truth = replace(truth, task=replace(truth.task, least_areas=on_val.least_areas()))
    if not len(truth.test):
        return Measured(truth, {}, {})
    on_test = executor.tally(models, votes.shares, "test", len(truth.test), deadline)
    if not len(rows := truth.tested(len(on_test))):
        return Measured(truth, {}, {})
    tallies = on_test.take(rows)
    figures = tallies.metrics(truth.task, truth.test_groups[rows]) | {"rows": len(rows)}
    metrics = {f"test_{name}": value for name, value in figures.items()}
    return Measured(truth, metrics, tallies.by_class(truth.task))
