"""The settings that apply to a job, which are those that it shows."""

from typing import Any

_SEARCH = (
    "from population iterations exhaustion_limit target_loss onlookers start_depth head mutations "
    "mutation_steps layer_types min_depth max_depth min_kernel max_kernel max_stride min_channels "
    "max_channels batches"
)
_SAMPLING = "strategy alpha keep_correct"
_READING = (
    "image_size group_by path_column label_column target_column group_column split_column label_by "
    "include exclude image_root ray repeat tolerance teacher unlabelled"
)


def applicable(settings: dict[str, Any], command: str) -> dict[str, Any]:
    """`settings` are resolved, and as stored."""
    searches, fast = command in ("search", "gaggle", "distil"), settings["recipe"] == "fast"
    idle = {
        "model pretrained": searches,
        _SEARCH: not searches,
        "delta_grid": command != "baseline",
        f"members batches selection vote min_members {_SAMPLING}": command
        in ("search", "baseline", "distil"),
        _SAMPLING: command == "gaggle" and settings["batches"] == 1,
        "vote": settings["selection"] == "greedy",
        "start_depth head patience schedule": fast,
        "refit": not fast,
        "huber_delta delta_grid tolerance": settings["task"] != "regression",
        "partition": settings["partition"] == 1,
    }
    spare = {name for names, holds in idle.items() if holds for name in names.split()}
    spare |= {name for name in _READING.split() if settings.get(name) is None}
    return {name: value for name, value in settings.items() if name not in spare}
