"""A data set's masks, on the same canvas as its images, and the pixels that selection samples."""

import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from chimera.data.decoding.parallel import each
from chimera.data.decoding.problems import report
from chimera.data.listing import Listing
from chimera.data.names import printable
from chimera.data.options import Reading
from chimera.data.readers.spellings import respellings, respelt_note
from chimera.data.regions.legend import Legend, Survey, legend_of
from chimera.errors import InputError
from chimera.runtime.images import Array
from chimera.runtime.regions import regions_of
from chimera.runtime.resizing import centred, zoomed
from chimera.runtime.rows import as_decoded
from chimera.runtime.targets.regions import UNLABELLED
from chimera.runtime.task import READING_VERSION

_MOST_PIXELS = 2**29  # of all masks together, which stay in memory
_POINTS, _LEAST_POINTS, _MOST_POINTS = 2**20, 128, 2**14  # in all, and for one image
_NEAR = 9  # pixels: the side of the square around a region in which most mistakes are made
_COUNTABLE = 0.75  # of an image, which must be labelled for its objects to be counted


@dataclass(frozen=True)
class Masks:
    """Each array has a row for each image."""

    legend: Legend
    zoom: float
    classes: Array  # N x H x W. What lies outside an image is unlabelled
    sizes: Array  # each image's height and width on the canvas
    objects: Array  # how many of each class it has, or NaN if that is unknown
    points: Array  # the sampled pixels, as positions in the flattened canvas
    targets: Array  # their classes and weights

    def only(self, keep: Array) -> "Masks":
        arrays: dict[str, Any] = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return self if keep.all() else replace(self, **{k: v[keep] for k, v in arrays.items()})

    def place(self, row: int) -> tuple[slice, ...]:
        return centred(self.sizes[row].tolist(), self.classes.shape[1:])


def surveyed(listing: Listing, reading: Reading) -> tuple[Listing, list[Survey], Legend]:
    """The items whose images and annotations can be read, those annotations, and their legend."""

    def survey(content: Any) -> Survey:
        pixels = as_decoded(listing.decode(content, READING_VERSION)).pixels
        if len(pixels) > 1:
            raise ValueError("it has several slices, and masks are for single images")
        return Survey.of(content[1](pixels.shape[1:3]))

    results = list(each(survey, listing.contents(), 2**20))
    problems = [(item, why) for item, why in enumerate(results) if isinstance(why, str)]
    report([f"{listing.name(item)}: {printable(why)}" for item, why in problems], reading.skip_bad)
    if not (surveys := [result for result in results if not isinstance(result, str)]):
        raise InputError("No image has an annotation that can be read.")
    if problems:
        listing = listing.only(np.array([not isinstance(result, str) for result in results]))
    classes = [survey.marks.names for survey in surveys if survey.marks.names]
    if changes := respellings(Counter(name for own in classes for name in own.values())):
        listing = listing.noting(respelt_note(changes))
        for own in classes:
            own.update({number: changes.get(name, name) for number, name in own.items()})
    names = list(map(listing.name, range(listing.count)))
    return listing, surveys, legend_of(surveys, names, reading.ignore_value)


def with_masks(listing: Listing, reading: Reading) -> tuple[Listing, Masks]:
    """Read the masks, and tell the listing on which canvas to put its images."""
    listing, surveys, legend = surveyed(listing, reading)
    if len(legend.names) < 2:
        raise InputError("Every image is all background, so there is nothing to outline.")
    own = np.array([s.size for s in surveys])
    zoom = min(math.sqrt(_MOST_PIXELS / len(own) / own.max(0).prod()), 1)
    if reading.image_size:
        zoom = math.sqrt(math.prod(reading.image_size[-2:]) / np.median(own.prod(1)))
    sizes = np.array([zoomed(size, zoom) for size in own.tolist()])
    height, width = sizes.max(0).tolist()
    count = min(max(_POINTS // len(own), _LEAST_POINTS), _MOST_POINTS, height * width)
    masks = Masks(
        *(legend, zoom, np.full((len(own), height, width), UNLABELLED, np.uint8), sizes),
        objects=np.empty((len(own), len(legend.names))),
        points=np.zeros((len(own), count), np.int32),
        targets=np.zeros((len(own), count, 2), np.float32),
    )

    def fill(row: int) -> None:
        classes, masks.objects[row] = mask_of(surveys[row], legend, tuple(sizes[row]))
        masks.classes[row][masks.place(row)] = classes
        _sample(masks.classes[row], masks.points[row], masks.targets[row])

    with ThreadPoolExecutor() as pool:  # not `each`, which would turn an error into text
        list(pool.map(fill, range(len(own))))
    notes = [legend.note, f"To fit the memory, images are read at {zoom:.0%} of their sides."]
    listing = listing.noting(*filter(None, notes[: 1 + (zoom < 1 and not reading.image_size)]))
    return replace(listing, canvas=(zoom, height, width)), masks


def mask_of(survey: Survey, legend: Legend, size: tuple[int, ...]) -> tuple[Array, Array]:
    """An annotation's classes at this size, and how many objects of each it has."""
    numbers, count = survey.numbers, len(legend.names)
    if size != survey.size:
        numbers = cv2.resize(numbers, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    classes = legend.classes(survey, numbers)
    if legend.reading in ("shapes", "objects"):
        of_values = legend.classes(survey, np.array(list(survey.areas)))
        objects = np.bincount(of_values, minlength=count)[:count].astype(float)
        _separate(classes, numbers)
    else:
        objects = np.array(
            [0, *(len(regions_of(classes == at)[0]) for at in range(1, count))], float
        )
    return classes, objects if np.mean(classes != UNLABELLED) >= _COUNTABLE else objects * np.nan


def _separate(classes: Array, numbers: Array) -> None:
    """Put background where two objects of one class touch, so that a model learns to part them."""
    gaps, (height, width) = np.zeros(classes.shape, bool), classes.shape
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
        here = np.s_[: height - down, max(-across, 0) : width - max(across, 0)]
        there = np.s_[down:, max(across, 0) : width - max(-across, 0)]
        touching = (classes[here] == classes[there]) & (numbers[here] != numbers[there])
        gaps[here] |= touching
        gaps[there] |= touching
    classes[gaps & (classes != UNLABELLED)] = 0


def _sample(classes: Array, points: Array, targets: Array) -> None:
    """Share the points among each class, the background near them, and the other background."""
    strata, start, rng = sorted(_strata(classes), key=len), 0, np.random.default_rng(0)
    for done, pixels in enumerate(strata):
        count = min((len(points) - start) // (len(strata) - done), len(pixels))
        chosen = pixels[
            ((np.arange(count) + rng.random(count)) * (len(pixels) / count)).astype(int)
        ]
        points[start : start + count] = chosen
        targets[start : start + count, 0] = classes.ravel()[chosen]
        targets[start : start + count, 1] = len(pixels) / count
        start += count
    points[start:] = points[0]  # they weigh nothing


def _strata(classes: Array) -> Iterator[Array]:
    marked = ((classes > 0) & (classes != UNLABELLED)).view(np.uint8)
    near, empty = cv2.dilate(marked, np.ones((_NEAR, _NEAR), np.uint8)) > 0, classes == 0
    present = np.flatnonzero(np.bincount(classes[marked > 0]))
    for flags in (empty & near, empty & ~near, *(classes == at for at in present)):
        if len(pixels := np.flatnonzero(flags)):
            yield pixels
