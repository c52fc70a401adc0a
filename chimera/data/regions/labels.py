"""Choose between the labels of whole images and their regions."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from chimera.data.listing import Listing
from chimera.data.options import Reading
from chimera.data.regions.finding import in_tables, with_regions
from chimera.data.regions.legend import BACKGROUND
from chimera.data.regions.masks import surveyed
from chimera.errors import InputError
from chimera.runtime.targets.labels import SEPARATOR
from chimera.runtime.targets.regions import UNLABELLED

_IN_THE_NAMES = re.compile("--label-by (?!REGEX)")  # an error that offers a pattern for them


def labels_or_regions(path: Path, reading: Reading, labelled: Callable[[], Listing]) -> Listing:
    """Regions count if they are asked for, or if `labelled` finds no labels of whole images."""
    if reading.task == "segmentation":
        if regions := with_regions(path, reading):
            return regions
        raise InputError(
            f"{path} has no masks, polygons or boxes. Put `masks/` beside `images/`, or x_mask.png "
            "beside x.png, or give a column 'mask', or files of COCO, YOLO, Pascal VOC or LabelMe."
        )
    if (
        reading.task == "regression"
        or reading.label_by
        or reading.label_column
        or reading.target_column
    ):
        return labelled()
    try:
        listing = labelled()
    except InputError as error:
        if not (regions := with_regions(path, reading)) or regions.doubt:
            raise
        if _IN_THE_NAMES.search(str(error)) and not reading.task:
            regions = regions.noting(
                f"The regions are learnt, and no labels of whole images. {error}"
            )
    else:
        labels = np.atleast_1d(np.asarray(listing.labels))
        varied = bool((labels != labels[:1]).any()) and not listing.doubt
        if varied and listing.loose and not listing.targets and path.is_dir():
            named = in_tables(path, reading)  # its masks' folder would pass for a class
            varied = not named or named.count >= listing.count
        if varied or not (regions := with_regions(path, reading)) or regions.doubt:
            return listing
    return _as_labels(regions, reading) if reading.task else regions


def _as_labels(listing: Listing, reading: Reading) -> Listing:
    """An image's labels are the classes of its regions."""
    listing, surveys, legend = surveyed(listing, reading)
    several = reading.task != "classification"
    labels = []
    for item, survey in enumerate(surveys):
        found = set(legend.classes(survey, np.array(list(survey.areas))).tolist())
        names = [legend.names[at] for at in sorted(found - {0, UNLABELLED})]
        if names[1:] and not several:
            raise InputError(
                f"{listing.name(item)} has regions of several classes. Give --task multilabel."
            )
        labels.append([SEPARATOR.join(names) or BACKGROUND * (not several)])
    listing = replace(listing, labels=np.array(labels, object), multilabel=several, marked=False)
    return listing.applying("ignore_value").noting("An image's labels are the classes in it.")
