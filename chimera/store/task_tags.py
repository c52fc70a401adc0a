"""A task as the tags of its candidate, and back."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from chimera.core.tasks import Budget, Converge, Fit, Fold, Refit, Score, Scored, Solve, TrainTask
from chimera.errors import InputError
from chimera.runtime.bundle import FORMAT
from chimera.runtime.genome import Genome
from chimera.store.runs import as_text

_KINDS: dict[str, type[TrainTask]] = {
    kind.__name__.lower(): kind for kind in (Converge, Fit, Refit, Fold, Solve, Score)
}


def task_tags(task: TrainTask) -> dict[str, str]:
    budget = task.budget if isinstance(task, Fit | Solve) else Budget(0, 2)
    rows = {"scored_rows": task.scored.val, "test_rows": task.scored.test}
    tags = {
        "format": FORMAT,
        "key": task.key,
        "task": type(task).__name__.lower(),
        "genome": task.genome.to_dict(),
        "parent": task.parent or "",
        "mutations": ",".join(task.mutations),
        "budget": None if isinstance(task, Converge) else asdict(budget) | rows,
        "adopt": task.adopt if isinstance(task, Fit) else (),
        "adopt_later": task.adopt_later if isinstance(task, Fit) else (),
        "refitted": isinstance(task, Refit),
    }
    tags |= {} if task.delta is None else {"huber_delta": task.delta}
    tags |= {"lead": task.lead} if isinstance(task, Fold) else {}
    return {key: as_text(value) for key, value in tags.items()}


def read_task(tags: Mapping[str, str]) -> TrainTask:
    if int(tags["format"]) > FORMAT:
        raise InputError(f"The candidate {tags['key']} is of a later Chimera. Upgrade it.")
    genome, budget = Genome.from_dict(json.loads(tags["genome"])), json.loads(tags["budget"]) or {}
    kind = _KINDS[tags["task"]] if "task" in tags else _format_1_kind(tags, genome, budget)
    values: dict[str, Any] = {
        "key": tags["key"],
        "genome": genome,
        "parent": tags["parent"] or None,
        "mutations": tuple(filter(None, tags["mutations"].split(","))),
        "scored": Scored(budget.pop("scored_rows", None), budget.pop("test_rows", None)),
        "budget": budget and Budget(**budget),
        "adopt": tuple(json.loads(tags["adopt"])),
        "adopt_later": tuple(json.loads(tags.get("adopt_later", "[]"))),
        "delta": json.loads(tags.get("huber_delta", "null")),
        "lead": tags.get("lead"),
    }
    return kind(**{field.name: values[field.name] for field in fields(kind) if field.compare})


def _format_1_kind(
    tags: Mapping[str, str], genome: Genome, budget: dict[str, Any]
) -> type[TrainTask]:
    if not budget:
        return Converge
    if json.loads(tags["refitted"]):
        return Refit
    return Score if not budget["steps"] else Solve if genome.all_frozen else Fit
