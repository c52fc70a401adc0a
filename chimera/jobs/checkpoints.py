"""Resolve `--from` and `--pretrained` to networks with weights, and the split that suits them."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from chimera.config import Settings
from chimera.core.tasks import Checkpoint
from chimera.data.dataset import SPLITS, Dataset
from chimera.data.load import Source, read
from chimera.data.options import Reading, Splitting
from chimera.data.prepare import prepare
from chimera.errors import InputError
from chimera.execution.worker import Parent
from chimera.jobs.earlier import jobs_behind, manifests_of
from chimera.jobs.pretrained_starts import Found, examples, logged, published
from chimera.runtime.images import Array
from chimera.spaces.models import ARCHITECTURES
from chimera.spaces.portfolio import PORTFOLIO
from chimera.spaces.read_outs import Readable
from chimera.spaces.space import Space
from chimera.spaces.transfer import allowed_cuts
from chimera.tracking.candidates import Candidate
from chimera.tracking.ground_truth import read_truth
from chimera.tracking.jobs import read_job
from chimera.tracking.lineage import is_logged, networks_of
from chimera.tracking.store import open_store
from chimera.training.downloads import DownloadError, Downloads
from chimera.training.pretrained import levels
from chimera.training.sources import published_name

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
    "twins",
    "final",
)
# Nothing can hold a backbone's inside to these.
_LAYER_BOUNDS = {"layer_types", "max_stride"} | {
    f"{end}_{size}" for end in ("min", "max") for size in ("depth", "kernel", "channels")
}
_MOST_MEMBERS = 4  # of an ensemble, the heaviest votes first


@dataclass(frozen=True)
class Starts:
    """A job's data and settings as its starts leave them, and those starts with their weights."""

    source: Source
    data: Dataset
    settings: Settings
    origins: list[str]
    checkpoints: tuple[Checkpoint, ...]
    parents: dict[str, Parent]  # by key
    readable: Readable | None
    backbones: dict[str, bytes]  # by digest
    download_seconds: float
    follows: list[str]  # the jobs whose splits it keeps


def resolve_starts(
    source: Source, settings: Settings, searches: bool, follows: list[str]
) -> Starts:
    """For a search `--from` names the starts, and otherwise `--model` does, with `--pretrained`."""
    if searches:
        references = [name for name in settings.start or () if name != "scratch"]
    else:
        references = [settings.model] if settings.pretrained else []
    earlier = {
        name: networks_of(open_store(create=False), name)[:_MOST_MEMBERS]
        for name in references
        if name.lower() not in ARCHITECTURES and is_logged(name)
    }
    candidates = [candidate for found in earlier.values() for candidate in found]
    guessed = source.listing.dims == 3 and not settings.dims and source.listing.files
    if guessed and any(candidate.genome.dims == 2 for candidate in candidates):
        source = read(settings.data, replace(settings.part(Reading), dims=2))  # as that job did
    (data, settings, follows), same = _split(source, settings, candidates, follows)
    found, space, downloads = list[Found](), settings.part(Space), Downloads()
    for name in references:
        if name in earlier:
            found += [logged(c, c.job_run in same, data, space) for c in earlier[name]]
        else:
            found.append(published(name, data, space, downloads, found))
    if searches and settings.start is None:
        found = _default(data, settings, downloads)
        start = ("scratch", *(one.origin for one in found))
        settings = settings.model_copy(update={"start": start})
    if searches and (unfit := [one.origin for one in found if not _keeps(one, space)]):
        raise InputError(
            f"No part of {unfit[0]} keeps the bounds. Raise --max-params or "
            "--max-mflops, or loosen the bounds on depth, kernels and channels."
        )
    networks = dict(network for one in found for network in one.networks)
    if found and not networks and (not searches or settings.recipe == "paper"):
        raise InputError(
            "Published networks have two dimensions, and only a search of the fast recipe can "
            "read volumes with them. Give --dims 2, or start from scratch."
        )
    to_read = tuple(dict.fromkeys(backbone for one in found for backbone in one.to_read))
    taps = tuple(one.taps for one in found if one.taps)
    rows = len(data.rows["train"]) + data.searched[0]
    return Starts(
        source=source,
        data=data,
        settings=settings,
        origins=list(dict.fromkeys(one.origin for one in found)),
        checkpoints=tuple(networks),
        parents={checkpoint.key: parent for checkpoint, parent in networks.items()},
        readable=Readable(to_read, levels(examples(data)), rows, taps) if to_read else None,
        backbones={b.digest: weights for one in found for b, weights in one.weights.items()},
        download_seconds=downloads.seconds,
        follows=follows,
    )


def _keeps(found: Found, space: Space) -> bool:
    return all(allowed_cuts(checkpoint.genome, space) for checkpoint, _ in found.networks)


def _default(data: Dataset, settings: Settings, downloads: Downloads) -> list[Found]:
    """Those of the portfolio that suit the job, and are here or can be downloaded."""
    if settings.recipe == "paper" or min(data.task.shape[1:]) <= PORTFOLIO.fine_tuned.default_above:
        return []
    names, space = [PORTFOLIO.fine_tuned.default] * (data.task.dims == 2), settings.part(Space)
    names += PORTFOLIO.read_outs.backbones * (not _LAYER_BOUNDS & settings.model_fields_set)
    found, missing = list[Found](), list[str]()
    for name in names:
        try:
            if published_name(name) not in missing:
                found.append(published(name, data, space, downloads, found))
        except DownloadError as error:
            missing.append(error.name)
    if missing and found:
        log.warning("The search goes on without %s, for lack of a download.", ", ".join(missing))
    elif missing:
        log.warning(
            "The search starts from scratch alone, since %s could not be downloaded. If this "
            "machine is offline, fetch a model elsewhere, and give its folder to --from.",
            ", ".join(missing),
        )
    return [one for one in found if _keeps(one, space)]


def _split(
    source: Source, settings: Settings, candidates: list[Candidate], follows: list[str]
) -> tuple[tuple[Dataset, Settings, list[str]], set[str]]:
    """The split of a job that had this same data, if there is one, and all such jobs."""
    chosen, same, seen = None, set[str](), []
    for run in dict.fromkeys(candidate.job_run for candidate in candidates):
        job = read_job(open_store(), run)
        stored, behind = job.record.settings, jobs_behind(job)
        theirs = settings.model_copy(update={key: stored[key] for key in _SPLIT_SETTINGS})
        truth = read_truth(open_store(), run)
        seen.append(truth.trained)
        try:
            data = prepare(source, theirs.part(Splitting), manifests_of(behind))
        except InputError:  # that job's task or shares do not suit this data, so it had other data
            continue
        if data.digest(*SPLITS) != truth.digest:
            continue
        if chosen and chosen[0].digest(*SPLITS) != truth.digest:
            raise InputError(
                "These models split this data differently, so each has trained on the other's "
                "validation rows. Give --from only models that share a split."
            )
        chosen = data, theirs, behind
        same.add(run)
    if chosen is None:
        chosen = prepare(source, settings.part(Splitting), manifests_of(follows)), settings, follows
    else:
        log.info("This is the starting model's own data, so its split is used again.")
    return (_with_leak_noted(chosen[0], seen), *chosen[1:]), same


def _with_leak_noted(data: Dataset, seen: list[Array]) -> Dataset:
    """Under another name, data that has grown gets a new split."""
    train, *held_out = (data.hashes[data.items[data.leads(split)]] for split in SPLITS)
    others = np.setdiff1d(np.concatenate([train[:0], *seen]), train)
    if not (count := np.isin(np.concatenate(held_out), others).sum()):
        return data
    note = f"The starting model trained on {count:,} of the validation and test images"
    return replace(data, notes=(*data.notes, f"{note}, which inflates the scores."))
