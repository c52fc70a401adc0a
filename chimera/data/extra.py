"""Images with no labels, in the layout of a job's data, and with none that would leak a score."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from chimera.data.dataset import Dataset
from chimera.data.decoding.decode import as_stored, with_progress
from chimera.data.decoding.parallel import each
from chimera.data.decoding.problems import report
from chimera.data.decoding.unpadded import without_padding
from chimera.data.duplicates.twins import twins_among
from chimera.data.listing import Listing, captured
from chimera.data.load import Source
from chimera.data.names import expanded, printable
from chimera.data.options import Reading
from chimera.data.readers.unlabelled import list_inputs
from chimera.data.volumes import read_subjects
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.rows import model_rows
from chimera.runtime.task import Task

log = logging.getLogger(__name__)
_MOST_ROWS, _MOST_BYTES = 20_000, 2**30
_BACKGROUND = 1000  # training images, which show how alike unrelated ones are


def read_extra(
    paths: Sequence[str], data: Dataset, skip_bad: bool, source: Source | None, group_by: str | None
) -> Array:
    """Rows in the order of their hashes, which is a shuffle that no file name changes.

    Given the data's `source`, it also leaves out the files of validation and test subjects.
    """
    listings = _listings(paths, data)
    if source:
        listings = [_of_other_subjects(listing, source, data, group_by) for listing in listings]
    dtype, new_images = str(data.images.dtype), dict[int, Array]()
    labelled, copies = set(data.hashes.tolist()), 0
    for rows in _decoded(listings, data.task, skip_bad):
        if np.issubdtype(dtype, np.integer):
            rows = rows.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        stored, digest = as_stored(rows, dtype)
        copies += digest in labelled
        new_images |= {} if digest in labelled else {digest: stored}
    images = np.concatenate(
        [data.images[:0], *(new_images.pop(digest) for digest in sorted(new_images))]
    )
    leaking = _leaking(images, data)
    if copies or leaking.any():
        log.warning(
            "Left out of the unlabelled images: %d copies of labelled ones, and %d twins of "
            "validation or test images.",
            copies,
            leaking.sum(),
        )
    return images[~leaking]


def _listings(paths: Sequence[str], data: Dataset) -> list[Listing]:
    """Of too many, a fair sample."""
    task, places = data.task, list(map(expanded, paths))
    if missing := [path for path in places if not path.exists()]:
        raise InputError(printable(f"There is nothing at {missing[0]}, which --unlabelled names."))
    listings = list(list_inputs(places, Reading(dims=task.dims), task.volumes or task.dims == 3))
    each_has = len(data.images) / len(data.hashes)
    most = max(int(min(_MOST_ROWS, _MOST_BYTES / data.images[0].nbytes) / each_has), 1)
    if (count := sum(listing.count for listing in listings)) <= most:
        return listings
    log.info("A sample of %d of the %d unlabelled images is read.", most, count)
    chosen = np.random.default_rng(0).permutation(count) < most
    parts = np.split(chosen, np.cumsum([listing.count for listing in listings])[:-1])
    return [listing.only(part) for listing, part in zip(listings, parts, strict=True)]


def _of_other_subjects(
    listing: Listing, source: Source, data: Dataset, group_by: str | None
) -> Listing:
    """Without the files that `--group-by` or DICOM's tags assign to a held-out subject."""
    if not (listing.loose and source.listing.loose):
        return listing
    held = data.items[np.concatenate([data.rows["val"], data.rows["test"]])]
    leaking = np.zeros(listing.count, bool)
    if group_by and data.group_names is not None:
        names = set(data.group_names[held])
        leaking = np.array([name in names for name in captured(group_by, listing.files)], bool)
    elif source.index.subjects is not None:
        items = np.flatnonzero(source.index.sizes)[np.unique(held)]
        files = [str(source.listing.root / source.listing.files[item]) for item in items]
        files += [str(listing.root / file) for file in listing.files]
        subjects = read_subjects(Path(), files, ())
        if subjects is not None and len(np.unique(source.index.subjects[:, 0])) > 1:
            leaking = np.isin(subjects[len(items) :, 0], subjects[: len(items), 0])
    if leaking.any():
        log.warning("%d unlabelled images of held-out subjects are left out.", leaking.sum())
    return listing.only(~leaking)


def _decoded(listings: Sequence[Listing], task: Task, skip_bad: bool) -> Iterator[Array]:
    def rows(listing: Listing, content: Any) -> Array:
        return model_rows(listing.decode(content, task.reading_version), task)

    problems = list[str]()
    for listing in listings:
        decoded = each(partial(rows, listing), listing.contents(), math.prod(task.shape))
        for item, result in enumerate(with_progress(decoded, listing.count, "Reading")):
            if isinstance(result, str):
                problems.append(f"{listing.name(item)}: {printable(result)}")
            else:
                yield result
    report(problems, skip_bad)


def _leaking(images: Array, data: Dataset) -> Array:
    """Twins are found among flat images only, as in the split."""
    if not len(images) or data.task.volumes or data.task.dims == 3:
        return np.zeros(len(images), bool)
    held = np.concatenate([data.rows["val"], data.rows["test"]])
    rows = np.union1d(held, data.rows["train"][:_BACKGROUND])
    labelled, unlabelled = (
        without_padding(pixels, data.traits) for pixels in (data.images, images)
    )
    known, groups = twins_among(labelled, rows, unlabelled)
    return np.isin(groups, known[np.isin(rows, held)])
