"""`list`: each name in the store, with its champion and its unfinished jobs."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from chimera.store import registry
from chimera.store.jobs import StoredJob, alive, resume_command, training_jobs
from chimera.store.store import Client, open_store, store_exists, unless_error


def list_names() -> list[dict[str, Any]]:
    """The latest first."""
    if not store_exists():
        return []
    client, jobs = open_store(create=False), defaultdict[str, list[StoredJob]](list)
    for job in training_jobs(client):
        jobs[job.tags["name"]].append(job)
    return [_described(client, name, of_name) for name, of_name in jobs.items()]


def _described(client: Client, name: str, jobs: list[StoredJob]) -> dict[str, Any]:
    champion = None
    with unless_error():
        champion = registry.champion(client, name)
    tags = champion.tags if champion else {}
    behind = (job for job in jobs if champion and job.run.run_id == champion.run_id)
    settings = next(behind, jobs[0]).record.settings
    unfinished = [
        {"run_id": job.run.run_id, "running": alive(job), "resume": resume_command(job.record)}
        for job in jobs
        if not job.finished
    ]
    moment = champion.creation_timestamp if champion else jobs[0].started
    return {
        "name": name,
        "champion": champion and f"models:/{name}/{champion.version}",
        "metric": settings["metric"],
        "metrics": {key: float(tags[key]) for key in json.loads(tags.get("metrics", "[]"))},
        "date": datetime.fromtimestamp(moment / 1000, UTC).isoformat(timespec="seconds"),
        "versions": len(registry.versions(client, name)),
        "jobs": len(jobs),
        "unfinished": unfinished,
    }
