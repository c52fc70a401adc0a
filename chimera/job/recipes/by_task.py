"""Masks and anomalies have searches of their own, and take only some commands and settings."""

from dataclasses import replace

from chimera.config import Settings
from chimera.data.load import Source
from chimera.errors import InputError
from chimera.job.recipes import anomaly, segment
from chimera.job.recipes.workflow import Workflow
from chimera.models.unet.space import FLIPS


def suited_to(source: Source, workflow: Workflow, settings: Settings) -> Workflow:
    """The command's workflow for this data. What does not apply to the data is refused."""
    augment = () if settings.augment == "auto" else settings.augment
    refused = {
        f"`{workflow.command}`": not workflow.searches or workflow.taught,
        "--recipe paper": settings.recipe == "paper",
        "--batches": settings.batches > 1,
        "--method": settings.selection != "greedy",
        "--hold-back": bool(settings.hold_back),
    }
    if source.masks:
        refused |= {
            "--min-members": settings.min_members > 1,
            "--repeats": settings.repeats > 1,
            "--final": settings.final,
            "--store-images": settings.store_images,
            f"An --augment other than {', '.join(FLIPS)}": not set(augment) <= set(FLIPS),
        }
        _refuse(refused, "is for labels of whole images. For masks")
        return replace(workflow, train=segment.train)
    if source.listing.normal is not None:
        refused |= {
            "--augment": bool(augment),
            "--from scratch": "scratch" in (settings.start or ()),
        }
        _refuse(refused, "is for networks that train. For anomalies")
        return replace(workflow, train=anomaly.train, counts=None)
    return workflow


def _refuse(refused: dict[str, bool], reason: str) -> None:
    if name := next((name for name, given in refused.items() if given), None):
        raise InputError(f"{name} {reason}, run a plain `gaggle`.")
