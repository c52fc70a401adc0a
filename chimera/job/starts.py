"""Resolve `--from` and `--pretrained` to networks with weights, and the split that suits them."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chimera.backbones.architectures import ARCHITECTURES
from chimera.backbones.downloads import DownloadError, Downloads
from chimera.backbones.pretrained import levels
from chimera.backbones.sources import published_name
from chimera.config import Settings
from chimera.core.space import Space
from chimera.core.speed import Speed
from chimera.core.tasks import Checkpoint
from chimera.data.dataset import SPLITS, Dataset
from chimera.data.decoding.decode import TRAITS, image_sizes
from chimera.data.load import Source, read
from chimera.data.options import Reading, Splitting
from chimera.data.prepare import prepare
from chimera.errors import InputError
from chimera.job.pretrained_starts import ResolvedStart, examples, logged, published
from chimera.models.network.transfer import allowed_cuts
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import ProbeSources
from chimera.models.unet.space import UNetSources, harmless_flips
from chimera.results.earlier import draws_anew, jobs_behind, manifests_of
from chimera.runtime.images import Array
from chimera.store.candidates import Candidate
from chimera.store.ground_truth import read_truth
from chimera.store.jobs import read_job
from chimera.store.lineage import is_logged, networks_of
from chimera.store.store import open_store
from chimera.training.outcome import Parent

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
    resolved: tuple[ResolvedStart, ...]
    download_seconds: float
    follows: list[str]  # the jobs whose splits it keeps

    @property
    def origins(self) -> list[str]:
        return list(dict.fromkeys(start.origin for start in self.resolved))

    @property
    def checkpoints(self) -> tuple[Checkpoint, ...]:
        return tuple(dict(network for start in self.resolved for network in start.networks))

    @property
    def parents(self) -> dict[str, Parent]:
        """The checkpoints' weights, by their keys."""
        return {net.key: parent for start in self.resolved for net, parent in start.networks}

    @property
    def backbones(self) -> dict[str, bytes]:
        """The backbones' weights, by digest."""
        return {
            b.digest: weights for start in self.resolved for b, weights in start.weights.items()
        }

    @cached_property
    def probes(self) -> ProbeSources | None:
        to_read = tuple(
            dict.fromkeys(backbone for start in self.resolved for backbone in start.to_read)
        )
        if not to_read or self.settings.teacher or self.data.masks:
            return None
        taps, data = tuple(start.taps for start in self.resolved if start.taps), self.data
        train, val, test = (len(data.rows[split]) for split in SPLITS)
        labelled = train + data.searched[0]
        rows, most_side = (train, val, test), self._side_if_shrunk()
        return ProbeSources(to_read, levels(examples(data)), rows, labelled, taps, most_side)

    @cached_property
    def unets(self) -> UNetSources | None:
        backbones = tuple(backbone for start in self.resolved for backbone in start.to_read)
        if not (masks := self.data.masks):
            return None
        flips = harmless_flips(masks, self.data.rows["train"])
        return UNetSources(backbones, levels(examples(self.data)), flips)

    def _side_if_shrunk(self) -> float:
        """The images' side, if most were shrunk to fit the cache. It is infinite otherwise."""
        traits, stored = self.data.traits, math.prod(self.data.task.shape[-2:])
        if traits is None or self.settings.image_size:
            return math.inf
        original = np.median(image_sizes(traits[:, TRAITS.index("image size")]).prod(1))
        return math.sqrt(stored) if original > stored else math.inf


def resolve_starts(
    source: Source, settings: Settings, searches: bool, follows: list[str], is_new: bool
) -> Starts:
    """Load the starts and split the data, keeping the splits of the jobs that it `follows`.

    A new job first follows those of its logged starts, so that it tests on nothing they learnt.
    """
    references = settings.starts(searches)
    earlier = {
        name: networks_of(open_store(create=False), name)[:_MOST_MEMBERS]
        for name in references
        if name.lower() not in ARCHITECTURES and is_logged(name)
    }
    candidates = [candidate for members in earlier.values() for candidate in members]
    if candidates and (source.masks or any(candidate.genome.unet for candidate in candidates)):
        raise InputError("Segmentation neither takes nor gives a logged model as a start.")
    if candidates and source.listing.normal is not None:
        raise InputError("Anomalies are found with a backbone, so a logged model is no start.")
    if is_new and not draws_anew(settings):
        follows = list(dict.fromkeys([*(candidate.job_run for candidate in candidates), *follows]))
    guessed = source.listing.dims == 3 and not settings.dims and source.listing.files
    if guessed and any(candidate.genome.dims == 2 for candidate in candidates):
        source = read(settings.data, replace(settings.part(Reading), dims=2))  # as that job did
    (data, settings, follows), same = _split(source, settings, candidates, follows)
    resolved, space, downloads = list[ResolvedStart](), settings.part(Space), Downloads()
    for name in references:
        if name in earlier:
            resolved += [logged(c, c.job_run in same, data, space) for c in earlier[name]]
        else:
            resolved.append(published(name, data, space, downloads, resolved))
    if searches and settings.start is None:
        resolved = _default(data, settings, downloads)
        scratch = ("scratch",) * (not data.task.finds_anomalies)
        start = (*scratch, *(default.origin for default in resolved))
        settings = settings.model_copy(update={"start": start})
    if searches and (unfit := [start.origin for start in resolved if not _keeps(start, space)]):
        raise InputError(
            f"No part of {unfit[0]} keeps the bounds. Raise --max-params or "
            "--max-mflops, or loosen the bounds on depth, kernels and channels."
        )
    networks = any(start.networks for start in resolved)
    if (
        resolved
        and not networks
        and (not searches or settings.recipe == "paper" or settings.teacher)
    ):
        raise InputError(
            "Published networks have two dimensions, and only a search of the fast recipe can "
            "read volumes with them. Give --dims 2, or start from scratch."
        )
    return Starts(source, data, settings, tuple(resolved), downloads.seconds, follows)


def with_larger(starts: Starts, speed: Speed, limit: float) -> Starts:
    """The default starts, and each larger backbone whose pass this device can afford."""
    sizes, data, downloads = PORTFOLIO.probes, starts.data, Downloads()
    rows = sum(map(len, data.rows.values())) - max(len(data.rows["train"]) - sizes.most_rows, 0)
    most = sizes.larger_share * limit / rows / (speed.per_exact_mac or math.inf)
    names = [name for name, macs in sizes.larger.items() if macs <= most]
    resolved = (
        *starts.resolved,
        *_available(names, data, starts.settings.part(Space), downloads, True),
    )
    return replace(starts, resolved=resolved, download_seconds=downloads.seconds)


def _keeps(start: ResolvedStart, space: Space) -> bool:
    return all(allowed_cuts(checkpoint.genome, space) for checkpoint, _ in start.networks)


def _default(data: Dataset, settings: Settings, downloads: Downloads) -> list[ResolvedStart]:
    """Those of the portfolio that suit the job, and are here or can be downloaded."""
    if data.task.finds_anomalies:
        return _for_anomalies(data, settings.part(Space), downloads)
    if data.masks:
        return _available([PORTFOLIO.unets.backbone], data, settings.part(Space), downloads, False)
    if settings.recipe == "paper" or min(data.task.shape[1:]) <= PORTFOLIO.fine_tuned.default_above:
        return []
    names = [PORTFOLIO.fine_tuned.default] * (data.task.dims == 2)
    names += PORTFOLIO.probes.backbones * (not _LAYER_BOUNDS & settings.model_fields_set)
    if settings.teacher:
        names = list(PORTFOLIO.students.starts) * (data.task.dims == 2)
    return _available(names, data, settings.part(Space), downloads, False)


def _for_anomalies(data: Dataset, space: Space, downloads: Downloads) -> list[ResolvedStart]:
    """The first backbone that can be had, or all of them if there are bad images to judge by."""
    judged, loaded = (
        any(data.targets_of(split).any() for split in SPLITS[:2]),
        list[ResolvedStart](),
    )
    for name in PORTFOLIO.anomalies.backbones:
        loaded += _available([name], data, space, downloads, True) if judged or not loaded else []
    if not loaded:
        raise InputError(
            "Anomalies are found with a pretrained backbone, and none could be downloaded. Fetch "
            f"{PORTFOLIO.anomalies.backbones[0]} elsewhere, and give its folder to --from."
        )
    return loaded


def _available(
    names: Iterable[str], data: Dataset, space: Space, downloads: Downloads, has_others: bool
) -> list[ResolvedStart]:
    loaded, missing = list[ResolvedStart](), dict[str, str]()
    for name in names:
        try:
            if published_name(name) not in missing:
                loaded.append(published(name, data, space, downloads, loaded))
        except DownloadError as error:
            missing[error.name] = error.reason
    lacking = ", ".join(missing), "; ".join(dict.fromkeys(missing.values()))
    if missing and (loaded or has_others):
        log.warning("The search goes on without %s, for lack of a download: %s.", *lacking)
    elif missing:
        log.warning(
            "The search starts from scratch alone, since %s could not be downloaded: %s. You can "
            "fetch a model elsewhere, and give its folder to --from.",
            *lacking,
        )
    return [start for start in loaded if _keeps(start, space)]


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
    return (_without_seen(chosen[0], seen), *chosen[1:]), same


def _without_seen(data: Dataset, seen: list[Array]) -> Dataset:
    """Leave out of the test scores what a start trained on, where the split could not avoid it."""
    train, val, test = (data.items[data.leads(split)] for split in SPLITS)
    others = np.setdiff1d(np.concatenate([data.hashes[:0], *seen]), data.hashes[train])
    learnt = np.isin(data.hashes, others)
    if not learnt.any():
        return data
    note = (
        f"The starting model trained on {learnt[val].sum():,} of the validation images, and on "
        f"{learnt[test].sum():,} of the test images, which are left out of the test scores."
    )
    return replace(
        data,
        twinned=learnt if data.twinned is None else learnt | data.twinned,
        notes=(*data.notes, note),
        anonymous_notes=(*data.anonymous_notes, note),
    )
