"""`prune`: build and register an ensemble from the registry alone."""

from collections.abc import Sequence
from typing import Any

from chimera.job.parameters import refuse_idle
from chimera.job.recipes.gaggle import GAGGLE
from chimera.reports.summary import Result
from chimera.results.pool import choose, covering, eligible, reader
from chimera.results.promotion import promote
from chimera.results.published import Published, check_applies, register
from chimera.results.stored import read_jobs
from chimera.search.rules import SelectionRules
from chimera.store.jobs import job_run


def prune(name: str, runs: Sequence[str], options: dict[str, Any]) -> Result:
    stored = read_jobs(name, runs, options)
    settings, truth = stored.settings, stored.truth
    check_applies("prune", truth.task)
    refuse_idle(options, settings.stored(), "prune")
    candidates = eligible(stored.candidates, settings.selection)
    rules = settings.part(SelectionRules)
    # As in the job itself, unless that was to give one network.
    most = GAGGLE.most_members(settings) if settings.members > 1 else None
    members, votes = choose(candidates, reader(stored.client), truth, rules, most)
    candidates = covering(candidates, members.scored_rows)
    with job_run(stored.client, "prune", str(settings.name), settings.experiment) as run:
        used = settings.model_dump(
            include={"selection", "metric", "vote", "min_members", "max_mflops"}
        )
        run.log_settings(used | {"jobs": sorted({c.job_run for c in stored.candidates})})
        version = register(run, settings, truth, members, votes, len(candidates))
        published = Published.read(run, version, candidates, truth, settings)
        return published.result(*promote(published, settings.promote))
