"""`doctor`: check the store, and mend what can be mended."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from chimera.store import database
from chimera.store.audit import find_losses
from chimera.store.candidates import drop_weights, read_candidates
from chimera.store.cleanup import close_stale, stale_jobs
from chimera.store.failures import store_errors
from chimera.store.jobs import alive, resume_command, training_jobs
from chimera.store.store import Client, database_file, open_store, require_store

_MOST_LISTED = 10


@dataclass(frozen=True)
class Finding:
    kind: Literal["problem", "fixed", "note"]
    text: str


def doctor(fix: bool, free_space: bool) -> list[Finding]:
    require_store()
    with store_errors("Nothing more was checked."):
        findings = list(_check_file(path, fix)) if (path := database_file()) else []
        if any(finding.kind == "problem" for finding in findings):
            return findings
        client = open_store()
        findings += [*_check_artifacts(client), *_check_jobs(client, fix)]
        return [*findings, _free_space(client)] if free_space else findings


def _mendable(text: str, fix: bool) -> Finding:
    return Finding("fixed", text) if fix else Finding("problem", f"{text} --fix repairs that.")


def _check_file(path: Path, fix: bool) -> Iterator[Finding]:
    if reason := database.damage(path):
        yield Finding("problem", f"{path} is damaged ({reason}). Restore it from a backup.")
        return
    if not (os.access(path, os.W_OK) and os.access(path.absolute().parent, os.W_OK)):
        yield Finding("note", f"{path} is read-only. Its models load, but no job can write to it.")
    half_made = database.is_half_made(path)
    moves = [] if half_made else database.moves(path)
    if fix and (half_made or moves):
        yield Finding("note", f"The database was first backed up as {database.backup(path)}.")
    if half_made:
        if fix:
            path.unlink()
            database.create(path)
        yield _mendable(f"The creation of {path} was interrupted. It holds no runs.", fix)
    if moves:
        if fix:
            database.relocate(path, moves)
        yield _mendable(f"The store has moved here from {moves[0].origin}.", fix)


def _check_artifacts(client: Client) -> Iterator[Finding]:
    if lost := list(find_losses(client)):
        lines = [f"\n  {owner}: {file}" for owner, file in lost[:_MOST_LISTED]]
        lines += [f"\n  and {len(lost) - _MOST_LISTED} more"] * (len(lost) > _MOST_LISTED)
        yield Finding(
            "problem",
            "Files of the store are missing or cut short. Restore them from a backup, "
            f"or delete the versions and runs.{''.join(lines)}",
        )


def _check_jobs(client: Client, fix: bool) -> Iterator[Finding]:
    for run, name in stale_jobs(client):
        if fix:
            close_stale(run, name)
        yield _mendable(f"The run {run.run_id} of {name} was left open by a dead process.", fix)
    waiting = (job for job in training_jobs(client) if not job.finished and not alive(job))
    for command in dict.fromkeys(resume_command(job.record) for job in waiting):
        yield Finding("note", f"A job is unfinished. To go on, run: {command}")


def _free_space(client: Client) -> Finding:
    """Unfinished jobs keep all their weights, and those that they started from."""
    jobs = training_jobs(client)
    needed = {origin for job in jobs if not job.finished for origin in job.record.origins}
    dropped = []
    for job in (job for job in jobs if job.finished):
        candidates = read_candidates(client, name := job.tags["name"], job.run.run_id)
        spare = [
            candidate for candidate in candidates if f"models:/{candidate.model_id}" not in needed
        ]
        dropped += drop_weights(client, name, spare, math.inf)
    freed = sum(candidate.weight_bytes for candidate in dropped) / 1e6
    return Finding(
        "note", f"{len(dropped)} rejected candidates lost their weights: {freed:,.1f} MB."
    )
