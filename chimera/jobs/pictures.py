"""Small pictures of the images that a report shows, so that it needs no data."""

import base64
import io
import json

import numpy as np

from chimera.data.dataset import SPLITS, Dataset
from chimera.jobs.result import Published
from chimera.jobs.review import Review
from chimera.reports.contents import Picture
from chimera.reports.pictures import overlay, thumbnail
from chimera.runtime.votes import Array
from chimera.tracking.folders import load_model
from chimera.tracking.runs import Run

_PICTURES, _INPUTS = "pictures.json", "explained.npz"
_UNCERTAIN = "uncertain.json"  # all that format 1 has
_SHOWN, _MAPS, _MAP_BYTES = 16, 8, 2**23
_SURE = 1e-9  # as one network is of a number


def _chosen(review: Review, among: Array) -> dict[str, Array]:
    """Each gallery's entries."""
    held, doubts = review.held, review.doubts
    originals = review.manifest.originals

    def top(allowed: Array, values: Array) -> Array:
        found = np.flatnonzero(allowed & among & np.isfinite(values))
        return found[np.argsort(-values[found], kind="stable")[:_SHOWN]]

    copies = np.flatnonzero((originals != np.arange(len(among))) & among & among[originals])
    copies = copies[np.unique(originals[copies], return_index=True)[1]][: _SHOWN // 2]
    return {
        "mistakes": top(held & review.wrong, doubts),
        "labels": top(~held & review.wrong, doubts),
        "twins": np.column_stack([originals[copies], copies]).ravel(),
        "doubts": top(held & (review.uncertainty > _SURE), review.uncertainty),
    }


def log_pictures(published: Published, data: Dataset) -> None:
    """A few are also kept as the model reads them, for their maps."""
    review, rows = Review.of(published), np.concatenate([data.leads(split) for split in SPLITS])
    galleries = _chosen(review, np.ones(len(rows), bool))
    pictures = {
        int(entry): base64.b64encode(thumbnail(data.images[rows[entry]])).decode()
        for entry in np.concatenate(list(galleries.values()))
    }
    right = np.flatnonzero(review.held & ~review.wrong)
    right = right[np.unique(review.targets[right], return_index=True, axis=0)[1]]
    mapped = np.append(galleries["mistakes"][: _MAPS // 2], right)
    mapped = mapped[: min(_MAPS, _MAP_BYTES // data.images[0].nbytes)]
    np.savez_compressed(file := io.BytesIO(), entries=mapped, images=data.images[rows[mapped]])
    published.job.save(_INPUTS, file.getvalue())
    published.job.save(_PICTURES, json.dumps({"format": 2, "pictures": pictures}).encode())


def read_galleries(published: Published) -> dict[str, list[Picture]]:
    """The pictures are the job's, and the predictions those of this result."""
    if not (content := published.job.read(_PICTURES)):
        return {"doubts": _of_format_1(published.job)}
    review, pictures = Review.of(published), json.loads(content)["pictures"]
    among = np.isin(np.arange(len(review.targets)), list(map(int, pictures)))
    found = {
        name: [review.picture(at, base64.b64decode(pictures[str(at)])) for at in entries]
        for name, entries in _chosen(review, among).items()
    }
    return found | {"maps": _maps(published, review)}


def _maps(published: Published, review: Review) -> list[Picture]:
    from chimera.training.evidence import evidence

    with np.load(io.BytesIO(published.job.read(_INPUTS) or b"")) as stored:
        entries, images = stored["entries"], stored["images"]
    predictor, found = load_model(published.uri), []
    for entry, image in zip(entries, images, strict=True):
        combined = predictor.bundle.votes.combine(predictor.opinions([image[None]]))[0]
        slices = image.reshape(-1, *image.shape[-3:])
        heat = evidence(predictor, image[None], combined).reshape(slices.shape[:3])
        found.append(review.picture(entry, overlay(slices, heat, small=True)))
    return found


def _of_format_1(job: Run) -> list[Picture]:
    stored = json.loads(content)["images"] if (content := job.read(_UNCERTAIN)) else []
    return [Picture(**image | {"png": base64.b64decode(image["png"])}) for image in stored]
