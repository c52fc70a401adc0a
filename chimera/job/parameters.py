"""Which settings apply to a job. It shows only those, and refuses options for the others."""

from collections.abc import Collection
from typing import Any

from chimera.data.dataset import SPLITS
from chimera.data.listing import Listing
from chimera.errors import InputError

_SEARCH = (
    "population iterations exhaustion_limit target_loss onlookers start_depth head mutations "
    "mutation_steps layer_types min_depth max_depth min_kernel max_kernel max_stride min_channels "
    "max_channels batches"
)
_SAMPLING = "strategy alpha keep_correct"
_SHOWN_IF_SET = (
    "image_size group_by path_column label_column target_column group_column split_column label_by "
    "include exclude image_root ignore_value normal corrections ray repeat tolerance teacher "
    "unlabelled"
)


def _idle(settings: dict[str, Any], command: str) -> dict[str, str]:
    """The settings that change nothing in this job, each with the reason."""
    searches, fast = command in ("search", "gaggle", "distil"), settings["recipe"] == "fast"
    rules = [
        ("model pretrained", searches, f"`{command}` designs its networks. Give --from"),
        ("from", not searches, f"`{command}` trains --model. Give that, with --pretrained"),
        (_SEARCH, not searches, f"`{command}` does not search"),
        ("delta_grid", command != "baseline", "only `baseline` tries several"),
        (
            f"members batches selection vote min_members {_SAMPLING}",
            command in ("search", "baseline", "distil"),
            f"`{command}` makes no ensemble",
        ),
        (
            _SAMPLING,
            command == "gaggle" and settings["batches"] == 1,
            "there is one search. Give --batches 2 or more",
        ),
        (
            "vote",
            settings["selection"] == "greedy",
            "greedy selection sets its own weights. Give --method paper",
        ),
        ("start_depth head patience schedule", fast, "it is for the paper recipe"),
        ("false_alarms", settings["task"] != "anomaly", "it is for --task anomaly"),
        ("refit", not fast, "it is for the fast recipe"),
        (
            "huber_delta delta_grid tolerance",
            settings["task"] != "regression",
            "the targets are no numbers",
        ),
    ]
    return {name: why for names, holds, why in rules[::-1] if holds for name in names.split()}


def applicable(settings: dict[str, Any], command: str) -> dict[str, Any]:
    """The settings to show for a job. `settings` are resolved, and as stored."""
    spare = {name for name in _SHOWN_IF_SET.split() if settings.get(name) is None}
    spare |= {"partition"} if settings["partition"] == 1 else set()
    spare |= _idle(settings, command).keys()
    return {name: value for name, value in settings.items() if name not in spare}


def refuse_idle(
    typed: Collection[str], settings: dict[str, Any], command: str, listing: Listing | None = None
) -> None:
    """Refuse an option of the command line that would change nothing.

    A config file may hold such settings, since several commands can share one.
    """
    idle = _idle(settings, command)
    if command == "gaggle" and settings["recipe"] == "paper":
        idle["members"] = "the paper recipe's --batches and --population decide that"
    if listing and listing.splits is not None:
        given = [split for split in SPLITS[1:] if SPLITS.index(split) in listing.splits]
        idle |= {f"{split}_share": f"the data has its own {split} split" for split in given}
    for name in typed:
        if name in idle:
            option = "method" if name == "selection" else name.replace("_", "-")
            raise InputError(f"--{option} does not apply here: {idle[name]}.")
