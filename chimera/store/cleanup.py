"""Clear up what a kill leaves: open runs, and models that were never registered."""

from mlflow import MlflowClient

from chimera.store import claims
from chimera.store.candidates import registry_name
from chimera.store.jobs import search_jobs
from chimera.store.models import delete_model
from chimera.store.registry import model_id_of, versions
from chimera.store.runs import Run
from chimera.store.store import all_pages


def clear_up(job: Run, name: str) -> None:
    """A candidate is complete if it has a version, or failed. The job must not be writing."""
    client = job.client
    registered = versions(client, registry_name(name), f"tags.job_run = '{job.run_id}'")
    complete = {version.run_id for version in registered}
    kept = {model_id_of(version) for version in (*registered, *versions(client, name))}
    cut_off = [
        child.info.run_id
        for child in all_pages(client.search_runs, [job.experiment_id], job.children)
        if child.info.run_id not in complete and child.info.status not in ("FAILED", "KILLED")
    ]
    makers = {*complete, *cut_off, job.run_id}
    for model in list(all_pages(client.search_logged_models, [job.experiment_id])):
        if model.source_run_id in makers and model.model_id not in kept:
            delete_model(client, model.model_id)
    for run_id in cut_off:
        client.set_terminated(run_id, "KILLED")


def stale_jobs(client: MlflowClient) -> list[tuple[Run, str]]:
    """The runs that say RUNNING though their process is gone, with their jobs' names."""
    return [
        (Run(client, entity.info.run_id, entity.info.experiment_id), entity.data.tags["name"])
        for entity in search_jobs(client, "attributes.status = 'RUNNING'")
        if not claims.is_alive(entity.data.tags)
    ]


def close_stale(job: Run, name: str) -> None:
    with claims.claim(tags := job.client.get_run(job.run_id).data.tags):
        clear_up(job, name)
        job.close("FINISHED" if tags.get("finished") == "true" else "KILLED")
