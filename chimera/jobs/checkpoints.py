"""Resolve `--from` and `--pretrained` to networks with weights, and the split that suits them."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np
import safetensors.torch

from chimera.config import Settings
from chimera.core.tasks import Checkpoint
from chimera.data.dataset import SPLITS, Dataset
from chimera.data.load import Source
from chimera.data.options import Splitting
from chimera.data.prepare import prepare
from chimera.errors import InputError
from chimera.execution.worker import Parent
from chimera.runtime.bundle import NO_WEIGHTS
from chimera.runtime.images import Array
from chimera.runtime.shapes import input_channels
from chimera.spaces.models import ARCHITECTURES
from chimera.spaces.portfolio import PORTFOLIO
from chimera.spaces.space import Space
from chimera.spaces.transfer import adapt, allowed_cuts
from chimera.tracking.candidates import Candidate
from chimera.tracking.ground_truth import read_truth
from chimera.tracking.jobs import read_job
from chimera.tracking.lineage import is_logged, networks_of
from chimera.tracking.models import read_weights
from chimera.tracking.store import open_store
from chimera.training.pretrained import for_new_data, normalisation
from chimera.training.sources import DownloadError, load_pretrained

log = logging.getLogger(__name__)
_SPLIT_SETTINGS = (
    "task",
    "val_share",
    "test_share",
    "split_seed",
    "repeats",
    "repeat",
    "group_by",
    "hold_back",
)
_DEFAULT, _DEFAULT_ABOVE = PORTFOLIO.fine_tuned.default, PORTFOLIO.fine_tuned.default_above
_MOST_MEMBERS = 4  # of an ensemble, the heaviest votes first


@dataclass(frozen=True)
class Starts:
    """A job's data and settings as its checkpoints leave them, and their weights by key."""

    data: Dataset
    settings: Settings
    checkpoints: tuple[Checkpoint, ...]
    parents: dict[str, Parent]


def resolve_starts(source: Source, settings: Settings, searches: bool) -> Starts:
    """For a search `--from` names the starts, and otherwise `--model` does, with `--pretrained`."""
    if searches:
        references = [name for name in settings.start or () if name != "scratch"]
    else:
        references = [settings.model] if settings.pretrained else []
    logged = {
        name: networks_of(open_store(create=False), name)[:_MOST_MEMBERS]
        for name in references
        if name.lower() not in ARCHITECTURES and is_logged(name)
    }
    data, settings, same = _split(source, settings, [c for cs in logged.values() for c in cs])
    found: list[tuple[Checkpoint, Parent]] = []
    for name in references:
        if name in logged:
            found += [_logged(c, c.job_run in same, data, settings) for c in logged[name]]
        else:
            found.append(_pretrained(name, data, settings))
    if searches and settings.start is None:
        found = _default(data, settings)
        settings = settings.model_copy(update={"start": ("scratch", _DEFAULT)[: 1 + len(found)]})
    for checkpoint, _ in found:
        if searches and not allowed_cuts(checkpoint.genome, settings.part(Space)):
            raise InputError(
                f"No part of {checkpoint.key} keeps the bounds. Raise --max-params or "
                "--max-mflops, or loosen the bounds on depth, kernels and channels."
            )
    checkpoints = tuple(dict.fromkeys(checkpoint for checkpoint, _ in found))
    return Starts(
        data, settings, checkpoints, {checkpoint.key: parent for checkpoint, parent in found}
    )


def _default(data: Dataset, settings: Settings) -> list[tuple[Checkpoint, Parent]]:
    if settings.recipe == "paper" or min(data.task.shape[1:]) <= _DEFAULT_ABOVE:
        return []
    try:
        checkpoint, parent = _pretrained(_DEFAULT, data, settings)
    except DownloadError as error:
        log.warning("The search starts from scratch alone. %s", error)
        return []
    return [(checkpoint, parent)] if allowed_cuts(checkpoint.genome, settings.part(Space)) else []


def _split(
    source: Source, settings: Settings, candidates: list[Candidate]
) -> tuple[Dataset, Settings, set[str]]:
    """The split of a job that had this same data, if there is one, and all such jobs."""
    chosen, same, seen = None, set[str](), []
    for run in dict.fromkeys(candidate.job_run for candidate in candidates):
        stored = read_job(open_store(), run).record.settings
        theirs = settings.model_copy(update={key: stored[key] for key in _SPLIT_SETTINGS})
        truth = read_truth(open_store(), run)
        seen.append(truth.trained)
        try:
            data = prepare(source, theirs.part(Splitting))
        except InputError:  # that job's task or shares do not suit this data, so it had other data
            continue
        if data.digest(*SPLITS) != truth.digest:
            continue
        if chosen and chosen[0].digest(*SPLITS) != truth.digest:
            raise InputError(
                "These models split this data differently, so each has trained on the other's "
                "validation rows. Give --from only models that share a split."
            )
        chosen = data, theirs
        same.add(run)
    if chosen is None:
        chosen = prepare(source, settings.part(Splitting)), settings
    else:
        log.info("This is the starting model's own data, so its split is used again.")
    return _with_leak_noted(chosen[0], seen), chosen[1], same


def _with_leak_noted(data: Dataset, seen: list[Array]) -> Dataset:
    """Data that has grown since a model trained on it gets a new split."""
    train, *held_out = (data.hashes[data.items[data.leads(split)]] for split in SPLITS)
    others = np.setdiff1d(np.concatenate([train[:0], *seen]), train)
    if not (count := np.isin(np.concatenate(held_out), others).sum()):
        return data
    note = f"The starting model trained on {count:,} of the validation and test images"
    return replace(data, notes=(*data.notes, f"{note}, which inflates the scores."))


def _pretrained(name: str, data: Dataset, settings: Settings) -> tuple[Checkpoint, Parent]:
    source = load_pretrained(name)
    genome = adapt(source.genome, data.task, settings.part(Space))
    weights = for_new_data(source.weights, source.genome, genome)
    if input_channels(genome) == 3:  # other channels are standardised, which comes to much the same
        stride = math.ceil(min(data.task.shape[1:]) / 128)
        examples = data.images[data.rows["train"][:256], ::stride, ::stride]
        weights |= normalisation(source.mean, source.std, examples)
    content = safetensors.torch.save({key: value.contiguous() for key, value in weights.items()})
    return Checkpoint(name, genome), Parent(content)


def _logged(
    candidate: Candidate, same_data: bool, data: Dataset, settings: Settings
) -> tuple[Checkpoint, Parent]:
    key, genome = f"models:/{candidate.model_id}", candidate.genome
    if not candidate.weight_bytes:
        raise InputError(f"{key} cannot be a start. {NO_WEIGHTS}")
    content = read_weights(open_store(), candidate.model_id)
    if same_data:
        if settings.augment != "auto":
            genome = replace(genome, augment=settings.augment)
        return Checkpoint(key, genome, ready=True), Parent(content, candidate.trial.lr_bounds)
    adapted = adapt(genome, data.task, settings.part(Space))
    weights = for_new_data(safetensors.torch.load(content), genome, adapted)
    return Checkpoint(key, adapted), Parent(safetensors.torch.save(weights))
