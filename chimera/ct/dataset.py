"""Write the misalignment data set: TIFF stacks, their table, a description and a preview."""

import json
import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch

from chimera.ct.geometry import Geometry, Protocol
from chimera.ct.poses import Animal
from chimera.ct.scans import Scan
from chimera.ct.simulation import misaligned_volumes
from chimera.data.decoding.decode import with_progress
from chimera.data.readers.simulated import DESCRIPTION, FORMAT, PARTITIONS, TABLE
from chimera.errors import InputError
from chimera.runtime.images import Array

log = logging.getLogger(__name__)
PREVIEW = "preview.png"
_MOST_SPAN = 330  # a whole turn draws rings, which look the same for either sign
_PREVIEW_SIDE = 224


def partitions(count: int, protocol: Protocol) -> list[list[str]]:
    """Each animal's split in the two partitions, which differ in their validation animals."""
    test = protocol.test_animals
    test = (count > 2) * max(1, count // 5) if test is None else test
    val = protocol.val_animals or (count > 1) * max(1, (count + 2) // 4)
    if val + test >= count:
        raise InputError(
            f"Of {count} animals, {val} for validation and {test} for test leave none."
        )
    first = ["train"] * (count - val - test) + ["val"] * val
    return [splits + ["test"] * test for splits in (first, first[::-1])]


def write_dataset(
    scans: Sequence[Callable[[], Scan]],
    output: Path,
    geometry: Geometry,
    protocol: Protocol,
    device: torch.device,
) -> pd.DataFrame:
    """The folder appears only once it is complete. Scans are read one at a time."""
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"{output} exists and is not empty. Remove it, or give another folder.")
    if geometry.span > _MOST_SPAN:
        raise InputError(f"Past a span of {_MOST_SPAN} degrees, a scan does not show the sign.")
    if protocol.window > geometry.size:
        raise InputError(f"A window of {protocol.window} exceeds the size, {geometry.size}.")
    splits = dict(zip(PARTITIONS, partitions(len(scans), protocol), strict=True))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".simulate", dir=output.parent) as scratch:
            (draft := Path(scratch, "data")).mkdir()
            rows, examples = _write_volumes(scans, draft, geometry, protocol, device)
            table = pd.DataFrame(rows)
            for column, homes in splits.items():
                table[column] = np.repeat(homes, len(table) // len(scans))
            table.to_csv(draft / TABLE, index=False)
            about = {"format": FORMAT, "axes": "RAS", "geometry": geometry.model_dump()}
            about |= {"voxel": geometry.voxel_size, "protocol": protocol.model_dump()}
            (draft / DESCRIPTION).write_text(json.dumps(about, indent=2), encoding="utf-8")
            cv2.imencode(".png", np.vstack(examples[:4]))[1].tofile(draft / PREVIEW)
            if output.exists():  # it may be the working folder, which cannot be replaced
                for entry in sorted(draft.iterdir(), key=lambda path: path.name == DESCRIPTION):
                    entry.rename(output / entry.name)
            else:
                draft.rename(output)
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error}.") from error
    return table


def _write_volumes(
    scans: Sequence[Callable[[], Scan]],
    folder: Path,
    geometry: Geometry,
    protocol: Protocol,
    device: torch.device,
) -> tuple[list[dict[str, object]], list[Array]]:
    """Returns the table's rows, and a strip of the preview for each animal."""

    def poses() -> Iterator[tuple[str, int, Array, Array]]:
        for number, read in enumerate(scans, 1):
            scan, rng = read(), np.random.default_rng([protocol.seed, number])
            name = re.sub(r"\W+", "_", Path(scan.name).name.partition(".")[0])[:60]
            found = misaligned_volumes(Animal.of(scan, geometry, device), geometry, protocol, rng)
            yield from ((f"{number:02}_{name}", at, *pose) for at, pose in enumerate(found, 1))

    rows: list[dict[str, object]] = []
    strips = []
    count = len(scans) * protocol.poses
    for animal, pose, offsets, volumes in with_progress(poses(), count, "Simulating"):
        (folder / animal).mkdir(exist_ok=True)
        for number, (offset, volume) in enumerate(zip(offsets, volumes, strict=True), 1):
            path = f"{animal}/pose{pose:02}_{number:02}.tif"
            cv2.imencodemulti(".tif", list(volume))[1].tofile(folder / path)
            rows.append({"path": path, "target_mm": offset, "group": animal})
        if pose == 1:
            strips.append(_strip(offsets, volumes))
        if pose == protocol.poses:
            log.info("%s: %d volumes", animal, pose * len(offsets))
    return rows, strips


def _strip(offsets: Array, volumes: Array) -> Array:
    """One slice under up to five misalignments, with anterior at the top."""
    pictures = []
    for at in offsets.argsort()[np.unique(np.linspace(0, len(offsets) - 1, 5).astype(int))]:
        middle = np.ascontiguousarray(volumes[at, volumes.shape[1] // 2, ::-1])
        picture = cv2.resize(middle, (_PREVIEW_SIDE,) * 2, interpolation=cv2.INTER_CUBIC)
        picture = cv2.copyMakeBorder(picture, 26, 2, 2, 2, cv2.BORDER_CONSTANT, value=[255])
        caption = f"{offsets[at]:+.2f} mm"
        cv2.putText(picture, caption, (6, 19), cv2.FONT_HERSHEY_SIMPLEX, 0.55, [0], 1, cv2.LINE_AA)
        pictures.append(picture)
    return np.hstack(pictures)
