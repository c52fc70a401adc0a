"""Read polygons and boxes from COCO, LabelMe, Pascal VOC and YOLO."""

import base64
import io
import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from defusedxml import ElementTree
from PIL import Image

from chimera.data.names import cell_text
from chimera.data.readers.cells import text_of
from chimera.data.regions.marks import Marker, Marks, Shape, Size, drawn, ellipse
from chimera.runtime.images import Array
from chimera.runtime.limits import check_size, unreadable_as

_POINT, _LINE = 4, 1.5  # pixels: the radius of a point's mark, and half of a line's width


def _points(values: Any) -> Array:
    return np.array(values, float).reshape(-1, 2)


def coco_markers(file: Path) -> dict[str, Marker]:
    """Each image's marker, by its file's name. A JSON file of another kind has none."""
    content = json.loads(text_of(file))
    if not isinstance(content, dict) or not content.keys() >= {
        "images",
        "annotations",
        "categories",
    }:
        return {}
    names = {category["id"]: cell_text(category["name"]) for category in content["categories"]}
    objects = defaultdict(list)
    for entry in content["annotations"]:
        if entry.get("segmentation") or any(entry.get("bbox") or ()):
            objects[entry["image_id"]].append(_coco_shape(entry, names[entry["category_id"]]))
    return {
        image["file_name"]: partial(
            drawn, objects[image["id"]], stated=(image.get("height"), image.get("width"))
        )
        for image in content["images"] * bool(objects)
    }


def _coco_shape(entry: dict[str, Any], name: str) -> Shape:
    outline, box = entry.get("segmentation") or [], entry.get("bbox")
    corners = _points(box[:4]).cumsum(0) if box else None
    if isinstance(outline, dict):
        return Shape(name, corners, pixels=partial(_run_lengths, outline))
    return Shape(name, corners, [_points(polygon) for polygon in outline if len(polygon) >= 6])


def _run_lengths(encoded: dict[str, Any]) -> Array:
    from pycocotools import mask

    with unreadable_as("an object's run lengths cannot be decoded"):
        check_size(1, *encoded["size"])
        plain = isinstance(encoded["counts"], list)
        return mask.decode(mask.frPyObjects(encoded, *encoded["size"]) if plain else encoded)


def from_labelme(file: Path, size: Size) -> Marks:
    with unreadable_as(f"{file.name} is no file of LabelMe"):
        content = json.loads(text_of(file))
        shapes = [_labelme_shape(entry, size) for entry in content["shapes"]]
    return drawn(shapes, size, (content.get("imageHeight"), content.get("imageWidth")))


def _labelme_shape(entry: dict[str, Any], size: Size) -> Shape:
    name, points = cell_text(entry["label"]), _points(entry["points"])
    match entry.get("shape_type") or "polygon":
        case "polygon":
            return Shape(name, polygons=[points])
        case "rectangle":
            return Shape(name, np.array([points.min(0), points.max(0)]))
        case "point":
            return Shape(name, points[0] + [[-_POINT], [_POINT]])
        case "circle":
            radius = np.linalg.norm(points[1] - points[0])
            return Shape(name, polygons=[ellipse(points[0] + [[-radius], [radius]])])
        case "line" | "linestrip":
            pixels = np.zeros(size, np.uint8)
            cv2.polylines(pixels, [points.round().astype(np.int32)], False, 1, round(2 * _LINE))
            return Shape(name, pixels=lambda: pixels)
        case "mask":
            canvas = Image.new("L", size[::-1])
            part = Image.open(io.BytesIO(base64.b64decode(entry["mask"])))
            canvas.paste(part.convert("L"), (int(points[0, 0]), int(points[0, 1])))
            return Shape(name, points, pixels=lambda: np.asarray(canvas))
        case other:
            raise ValueError(f"it has a shape of the unknown type {other!r}")


def from_voc(file: Path, size: Size) -> Marks:
    with unreadable_as(f"{file.name} is no file of Pascal VOC"):
        root = ElementTree.fromstring(text_of(file))
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>")
        shapes = [
            Shape(
                entry.findtext("name").strip(),
                _points([entry.findtext(f"bndbox/{n}") for n in ("xmin", "ymin", "xmax", "ymax")]),
            )
            for entry in root.findall("object")
        ]
        height, width = (int(float(root.findtext(f"size/{s}") or 0)) for s in ("height", "width"))
    return drawn(shapes, size, (height, width))


def from_yolo(names: Sequence[str], file: Path, size: Size) -> Marks:
    """A line has a class and a box's centre and sides, or a polygon, as shares of the image."""
    shapes = []
    with unreadable_as(f"{file.name} is no file of YOLO"):
        for number, *values in filter(None, map(str.split, text_of(file).splitlines())):
            at, points = int(number), _points(values[: 4 if len(values) == 5 else None])
            if len(points) < 2 or at < 0 or np.abs(points).max() > 2:
                raise ValueError("a line needs a class, and coordinates from 0 to 1")
            name, points = names[at] if names else number, points * size[::-1]
            box = points[0] + points[1] * [[-0.5], [0.5]]
            shapes.append(Shape(name, box) if len(points) == 2 else Shape(name, polygons=[points]))
    return drawn(shapes, size)


def yolo_names(file: Path) -> list[str]:
    """The classes of a `data.yaml`, or of a list with one on each line."""
    if file.suffix.lower() not in (".yaml", ".yml"):
        return [line.strip() for line in text_of(file).splitlines() if line.strip()]
    content = yaml.load(text_of(file), yaml.BaseLoader)  # all is text, and so is the class `no`
    names = content.get("names", []) if isinstance(content, dict) else []
    return [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
