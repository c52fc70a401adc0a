"""Order the frames of a DICOM series, and check that they make one volume."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .limits import Array, Placement, unreadable_as

_BAD_GEOMETRY = "its DICOM header has no valid geometry"
_SAME_PLACE = 1e-3  # mm
_SAME_PLANE = 0.02  # the most that direction cosines differ
_UNEVEN = 1.5  # the widest gap between slices, over the narrowest
# The tags that can tell apart the frames at one position.
_CHANNEL_TAGS = (
    *("EchoTime", "EffectiveEchoTime", "EchoNumbers", "DiffusionBValue"),
    *("TemporalPositionIdentifier", "TemporalPositionIndex", "TriggerTime", "AcquisitionNumber"),
)


def check_one_series(files: Sequence[Any]) -> None:
    if len({(file.get("SeriesInstanceUID"), file.Rows, file.Columns) for file in files}) > 1:
        _check_no_localiser(files)
        raise ValueError("it holds several DICOM series; give each a folder of its own")


def _check_no_localiser(headers: Sequence[Any]) -> None:
    marked = ["LOCALIZER" in (header.get("ImageType") or ()) for header in headers]
    if any(marked) and not all(marked):
        localiser = getattr(headers[marked.index(True)], "filename", None)
        named = f", {localiser}" if isinstance(localiser, str) else ""
        raise ValueError(f"it holds a localiser beside its slices{named}; move that away")


def arrange(headers: Sequence[Any]) -> Array:
    """Slices x channels: the index of the frame that belongs in each place."""
    if len(headers) == 1:
        return np.zeros((1, 1), int)
    _check_no_localiser(headers)
    with unreadable_as(_BAD_GEOMETRY):
        positions = np.array([slice_position(header) for header in headers])
        tilt = np.ptp([_plane(header) for header in headers], axis=0).max()
    if tilt > _SAME_PLANE:
        raise ValueError("its slices lie in several planes, as when one is a localiser")
    order = positions.argsort(kind="stable")
    gaps = np.diff(positions[order])
    located = all(header.get("ImagePositionPatient") for header in headers)
    if not located or gaps.max() < _SAME_PLACE:  # such as the frames of a film
        return order[:, None]
    places = np.split(order, np.flatnonzero(gaps >= _SAME_PLACE) + 1)
    gaps = gaps[gaps >= _SAME_PLACE]
    if gaps.max() > _UNEVEN * gaps.min():
        raise ValueError(
            f"its slices are from {gaps.min():.3g} to {gaps.max():.3g} mm apart, so a slice is "
            "missing or the spacing is uneven"
        )
    if len(set(map(len, places))) > 1:
        raise ValueError(
            "some of its positions have more slices than others, so a slice is missing or repeated"
        )
    return _by_channel(headers, np.array(places))


def _by_channel(headers: Sequence[Any], places: Array) -> Array:
    """Sort each position's frames by the first tag that tells them apart."""
    if places.shape[1] == 1:
        return places
    for tag in _CHANNEL_TAGS:
        try:
            values = np.array([float(header.get(tag)) for header in headers])[places]
        except (TypeError, ValueError):
            continue
        if np.diff(np.sort(values)).all():
            return np.take_along_axis(places, values.argsort(), 1)
    raise ValueError(
        f"each of its positions comes {places.shape[1]} times, and no echo or time tells those "
        "apart; give each volume a folder of its own"
    )


def dicom_placement(headers: Sequence[Any]) -> Placement:
    """The placement of a volume that has one of these headers for each slice."""
    first, directions, spacing = headers[0], None, None
    if first.get("ImageOrientationPatient"):
        along, down = _plane(first)
        directions = np.column_stack([along, down, np.cross(along, down)]) * [[-1], [-1], [1]]
    if pixel := first.get("PixelSpacing"):
        step = first.get("SpacingBetweenSlices") or first.get("SliceThickness") or pixel[0]
        if first.get("ImagePositionPatient") and len(headers) > 1:
            step = np.ptp(list(map(slice_position, headers))) / (len(headers) - 1) or step
        spacing = np.abs(np.array([pixel[1], pixel[0], step], float))
    return directions, spacing


def _plane(header: Any) -> Array:
    axes = header.get("ImageOrientationPatient") or (1, 0, 0, 0, 1, 0)
    return np.array(axes, float).reshape(2, 3)


def slice_position(header: Any) -> float:
    """Along the slices' normal, or else by their number."""
    if not header.get("ImagePositionPatient"):
        return float(header.get("SliceLocation") or header.get("InstanceNumber") or 0)
    return float(np.cross(*_plane(header)) @ np.array(header.ImagePositionPatient, float))
