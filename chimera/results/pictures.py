"""The images that a report shows: from the data, or from the store after `--store-images`."""

import base64
import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from chimera.data.dataset import SPLITS, Dataset
from chimera.reports.contents import Gallery, Picture
from chimera.reports.pictures import LARGE, SMALL, full_glow, overlay, thumbnail
from chimera.results.originals import Originals
from chimera.results.published import Published
from chimera.results.review import Review
from chimera.runtime.bundle import FORMAT
from chimera.runtime.votes import Array
from chimera.store.folders import load_model
from chimera.store.jobs import read_job
from chimera.store.runs import Run

Galleries = dict[str, Gallery]
_PICTURES, _INPUTS = "pictures.json", "explained.npz"
_UNCERTAIN = "uncertain.json"  # all that format 1 has
_SHOWN, _MAPS, _MAP_BYTES = 16, 8, 2**23
_GROUPS, _TWINS = 6, 4  # that are shown, and in each
_SURE = 1e-9  # as one network is of a number


def _wanted(review: Review) -> dict[str, list[Array]]:
    """The entries that each gallery would show if it had the room, in their groups."""
    held, originals = review.held, review.manifest.originals

    def ranked(allowed: Array, values: Array) -> list[Array]:
        entries = np.flatnonzero(allowed & np.isfinite(values))
        return [entries[np.argsort(-values[entries], kind="stable")]]

    twinned = np.flatnonzero(np.bincount(originals)[originals] > 1)
    twinned = twinned[originals[twinned].argsort(kind="stable")]
    return {
        "mistakes": ranked(held & review.wrong, review.doubts),
        "labels": ranked(~held & review.wrong, review.doubts),
        "twins": np.split(twinned, np.flatnonzero(np.diff(originals[twinned])) + 1),
        "doubts": ranked(held & (review.uncertainty > _SURE), review.uncertainty),
    }


def _shown(groups: list[Array], among: Array, twins: bool) -> list[Array]:
    """The first of those that there are pictures `among`."""
    present = [entries[among[entries]] for entries in groups]
    if twins:
        return [entries[:_TWINS] for entries in present if len(entries) > 1][:_GROUPS]
    return [entries[:_SHOWN] for entries in present if len(entries)]


def _galleries(review: Review, among: Array, picture: Callable[[int], Picture]) -> Galleries:
    galleries = {}
    for title, groups in _wanted(review).items():
        shown = _shown(groups, among, title == "twins")
        left_out = sum(map(len, groups)) - sum(map(len, shown))
        galleries[title] = Gallery([list(map(picture, entries)) for entries in shown], left_out)
    return galleries


def _to_map(review: Review, among: Array, image_bytes: int) -> Array:
    """The entries whose evidence is shown: the worst mistakes, and one of each class."""
    right = np.flatnonzero(review.held & ~review.wrong & among)
    right = right[np.unique(review.targets[right], return_index=True, axis=0)[1]]
    [mistakes] = _wanted(review)["mistakes"]
    entries = np.append(mistakes[among[mistakes]][: _MAPS // 2], right)
    return entries[: min(_MAPS, _MAP_BYTES // image_bytes)]


def log_pictures(published: Published, data: Dataset) -> None:
    """Store small copies of the images to show, and a few whole ones for their maps."""
    review, rows = Review.of(published), np.concatenate([data.leads(split) for split in SPLITS])
    every = np.ones(len(rows), bool)
    pictures = {
        int(entry): base64.b64encode(thumbnail(data.images[rows[entry]], SMALL)).decode()
        for title, groups in _wanted(review).items()
        for entries in _shown(groups, every, title == "twins")
        for entry in entries
    }
    mapped = _to_map(review, every, data.images[0].nbytes)
    np.savez_compressed(file := io.BytesIO(), entries=mapped, images=data.images[rows[mapped]])
    published.job.save(_INPUTS, file.getvalue())
    published.job.save(_PICTURES, json.dumps({"format": FORMAT, "pictures": pictures}).encode())


def read_galleries(published: Published, options: dict[str, Any]) -> tuple[Galleries, list[str]]:
    """Each gallery's pictures, and notes on the data and on what is missing of it.

    `options["data"]` says where the data is now.
    """
    if not published.manifest:
        return {"doubts": _of_format_1(published.job)}, []
    review = Review.of(published)
    if "data" not in options and (content := published.job.read(_PICTURES)):
        return _from_the_store(published, review, json.loads(content)["pictures"]), []
    job = read_job(published.job.client, published.job.run_id)
    originals = Originals.find(job, review.manifest, options)
    if not originals.source:
        return {}, originals.notes
    among, images = originals.items >= 0, originals.source.images
    galleries = _galleries(
        review,
        among,
        lambda at: review.picture(at, originals.name(at), thumbnail(originals.pixels(at))),
    )
    channels, *size = published.truth.task.shape
    if images.shape[1:] == (*size, channels):  # data that has changed may have another size
        inputs = {at: originals.pixels(at) for at in _to_map(review, among, images[0].nbytes)}
        galleries["maps"] = _maps(published, review, inputs, originals.name)
    notes = [note for note in originals.source.listing.notes if note not in published.truth.notes]
    return galleries, originals.notes + notes


def _from_the_store(published: Published, review: Review, pictures: dict[str, str]) -> Galleries:
    """The pictures are the job's, and the predictions those of this result."""
    among = np.isin(np.arange(len(review.targets)), list(map(int, pictures)))
    names = review.manifest.names
    galleries = _galleries(
        review, among, lambda at: review.picture(at, names[at], base64.b64decode(pictures[str(at)]))
    )
    with np.load(io.BytesIO(published.job.read(_INPUTS) or b"")) as stored:
        inputs = dict(zip(stored["entries"], stored["images"], strict=True))
    return galleries | {"maps": _maps(published, review, inputs, names.__getitem__)}


def _maps(
    published: Published, review: Review, inputs: dict[int, Array], name: Callable[[int], str]
) -> Gallery:
    from chimera.results.evidence import evidence

    predictor, pictures = load_model(published.uri), []
    for entry, image in inputs.items():
        combined = predictor.bundle.votes.combine(predictor.opinions([image[None]]))[0]
        slices = image.reshape(-1, *image.shape[-3:])
        heat = evidence(predictor, image[None], combined).reshape(slices.shape[:3])
        pictures.append(
            review.picture(
                entry, name(entry), overlay(slices, heat, full_glow(predictor.bundle.task), LARGE)
            )
        )
    return Gallery([pictures] * bool(pictures))


def _of_format_1(job: Run) -> Gallery:
    stored = json.loads(content)["images"] if (content := job.read(_UNCERTAIN)) else []
    pictures = [Picture(base64.b64decode(image.pop("png")), **image) for image in stored]
    return Gallery([pictures] * bool(pictures))
