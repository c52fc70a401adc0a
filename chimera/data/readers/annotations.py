"""Turn the JSON that Label Studio exports, or COCO's, into the records of a table."""

from collections import defaultdict
from typing import Any

from chimera.data.names import unescaped
from chimera.data.readers.files import is_image_name

Record = dict[str, Any]
_COCO_KEYS = {"id", "file_name", "width", "height", "license", "date_captured"}
_WHOLE = 0.95  # of an image's width and height, which a box around all of it covers


def records_of(content: Any) -> tuple[str, list[Record], int]:
    """The format's name, a record for each labelled image, and the number of other images.

    A plain list of records has no name. Anything else raises a ValueError that says why.
    """
    try:
        if isinstance(content, dict) and content.keys() >= {"images", "annotations", "categories"}:
            return "COCO", *_coco(content)
        if isinstance(content, list) and content and all(isinstance(r, dict) for r in content):
            if content[0].keys() >= {"data", "annotations"}:
                return "Label Studio", *_label_studio(content)
            return "", content, 0
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"an entry is incomplete ({error!r})") from error
    raise ValueError("it is no list of records, no COCO file and no export of Label Studio")


def _coco(content: Record) -> tuple[list[Record], int]:
    images = {image["id"]: image for image in content["images"]}
    names = {category["id"]: category["name"] for category in content["categories"]}
    labels: dict[str, list[str]] = defaultdict(list)
    boxes = 0
    for annotation in content["annotations"]:
        boxes += _marks_a_part(annotation, images[annotation["image_id"]])
        labels[annotation["image_id"]].append(names[annotation["category_id"]])
    if 2 * boxes > len(content["annotations"]):
        raise ValueError("it marks parts of images, as for --task segmentation")
    records = [
        {key: value for key, value in image.items() if key not in _COCO_KEYS}
        | {"path": image["file_name"], "label": list(dict.fromkeys(labels[number]))}
        for number, image in images.items()
        if number in labels
    ]
    return records, len(images) - len(records)


def _marks_a_part(annotation: Record, image: Record) -> bool:
    box = [float(value) for value in annotation.get("bbox") or ()]
    if not any(box):
        return bool(annotation.get("segmentation") or annotation.get("keypoints"))
    sides = (float(image.get(side, "inf")) for side in ("width", "height"))
    return any(length < _WHOLE * side for length, side in zip(box[2:], sides, strict=True))


def _label_studio(tasks: list[Record]) -> tuple[list[Record], int]:
    """Each annotation is a record, with a column for each question if there are several."""
    answered, unlabelled = [], 0
    for task in tasks:
        answers = [_choices(annotation) for annotation in task["annotations"]]
        answered += [(_with_path(task["data"]), choices) for choices in answers if choices]
        unlabelled += not any(answers)
    questions = {question for _, choices in answered for question in choices}
    if not questions:
        raise ValueError("it has no choices, and only those label a whole image")
    if len(questions) == 1:
        return [data | {"label": choices[min(questions)]} for data, choices in answered], unlabelled
    return [data | choices for data, choices in answered], unlabelled


def _choices(annotation: Record) -> dict[str, list[str]]:
    results = [] if annotation.get("was_cancelled") else annotation["result"]
    return {
        result.get("from_name", "label"): result["value"]["choices"]
        for result in results
        if result.get("value", {}).keys() == {"choices"}  # those of a region come with its place
    }


def _with_path(data: Record) -> Record:
    """A project may give its images any key."""
    image = next((key for key in data if is_image_name(unescaped(str(data[key])))), "image")
    return {"path" if key == image else key: value for key, value in data.items()}
