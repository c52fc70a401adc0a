"""Finish a job that cannot go on, with the candidates that it has."""

from chimera.config import load_settings
from chimera.job.recipes.workflow import Workflow
from chimera.reports.summary import Result
from chimera.results.pool import choose, reader
from chimera.results.promotion import promote
from chimera.results.published import Published, register
from chimera.search.rules import SelectionRules
from chimera.store import registry
from chimera.store.candidates import Candidate
from chimera.store.cleanup import clear_up
from chimera.store.ground_truth import read_truth
from chimera.store.jobs import StoredJob, mark_finished, reopened


def salvage(job: StoredJob, candidates: list[Candidate], workflow: Workflow, final: bool) -> Result:
    """Register their best ensemble. That needs only the store.

    Unless it is `final`, the job can still be resumed, and so can be salvaged again.
    """
    settings, client = load_settings(job.record.settings), job.run.client
    name, truth = str(settings.name), read_truth(client, job.run.run_id)
    with reopened(job) as run:
        clear_up(run, name)
        count = str(len(candidates))
        earlier = [v for v in registry.results_of(run, name) if v.tags["candidates"] == count]
        if earlier:
            version = earlier[-1]
        else:
            rules = settings.part(SelectionRules)
            chosen = choose(
                candidates, reader(client), truth, rules, workflow.most_members(settings)
            )
            version = register(run, settings, truth, *chosen, len(candidates), not final)
        published = Published.read(run, version, candidates, truth, settings)
        result = published.result(*promote(published, settings.promote))
        if final:
            mark_finished(run)
    return result
