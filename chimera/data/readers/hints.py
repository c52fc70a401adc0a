"""What to tell users whose folders give no classes, or doubtful ones."""

from collections import defaultdict
from collections.abc import Sequence

from chimera.data.listing import Listing, captured
from chimera.data.names import are_containers, are_numbered, are_subjects, some, split_in, split_of
from chimera.data.readers.tree import Tree
from chimera.errors import InputError

# For cat.0.jpg, cat_0.jpg, cat-0.jpg, cat (0).jpg, cat0.jpg, cat_a7.jpg and 0_cat.jpg.
_USUAL = (
    r"([^/.]+)\.\d+\.\w+$",
    r"([^/]+)_\d+\.\w+$",
    r"([^/]+)-\d+\.\w+$",
    r"([^/]+) \(\d+\)\.\w+$",
    r"([^/\d]+)\d+\.\w+$",
    r"([^/_]+)_[^/]+$",
    r"_([^/_\d][^/_]*)\.\w+$",
)
_MANY_FOLDERS = 10


def _may_be_classes(names: set[str]) -> bool:
    splits = all(map(split_in, names)) or len(set(map(split_of, names)) - {None}) > 1
    spare = are_numbered(names) or are_containers(names) or splits
    return len(names) > 1 and not spare


def _suggestion(files: Sequence[str]) -> str | None:
    """A pattern that finds a few classes in most of these names."""
    sample = files[:: max(1, len(files) // 500)]
    for pattern in _USUAL:
        captures = list(filter(None, captured(pattern, sample)))
        names = set(captures)
        if len(sample) / 2 <= len(captures) >= 2 * len(names) and _may_be_classes(names):
            return f"'{pattern}', which finds {some(sorted(names))}"
    return None


def without_classes(tree: Tree) -> str:
    """Advise on images that are not in class folders."""
    advice = (
        "put each class's images in a folder of their own, or give --data a table of paths and "
        "labels. If all are good ones, give --task anomaly."
    )
    if pattern := _suggestion(tree.images):
        return (
            f"If the files' names hold the classes, give --label-by {pattern}. Otherwise {advice}"
        )
    if tree.annotations or tree.masks:
        return (
            f"With files such as {min(tree.annotations or tree.masks)}, this looks like data for "
            f"--task segmentation. To classify whole images, {advice}"
        )
    return f"If the files' names hold the classes, give --label-by REGEX. Otherwise {advice}"


def doubt_about(homes: list[tuple[tuple[str, ...], int]]) -> str:
    """Why class folders may be subjects or sites. Each folder comes with its class's depth."""
    inner: dict[str, set[str]] = defaultdict(set)
    for folder, depth in homes:
        inner[folder[depth]].update(folder[depth + 1 : depth + 2])
    tops, below = set(inner), set[str]().union(*inner.values())
    above, classes = "^" + "[^/]+/" * homes[0][1], f"The classes are {some(list(inner))}"
    level = len({depth for _, depth in homes}) == 1 and all(len(f) > at + 1 for f, at in homes)
    alike = all(names == below for names in inner.values())
    few = level and len(below) < len(tops)
    subjects = are_subjects(tops) or (
        few and len(tops) > _MANY_FOLDERS and all(map(str.isdigit, tops))
    )
    if len(tops) > 1 and level and _may_be_classes(below) and (alike or (subjects and few)):
        grouping = f" --group-by '{above}([^/]+)/'" if subjects else ""
        return (
            f"{classes}, and they hold the folders {some(sorted(below))}. If those are the "
            f"classes, give --label-by '{above}[^/]+/([^/]+)/'{grouping}."
        )
    if subjects:
        return (
            f"{classes}, which look like subjects. If they are, give --data a table with the "
            "columns path, label and group."
        )
    return ""


def check_training_classes(tree: Tree, listing: Listing) -> None:
    """Data for anomaly detection trains on one class, and has the others in a later split."""
    assert listing.labels is not None and listing.splits is not None
    counts = [len(set(listing.labels[listing.splits == at])) for at in range(3)]
    task, trained = tree.reading.task, listing.labels[listing.splits == 0]
    if tree.known or task in ("regression", "anomaly") or counts[0] != 1 or max(counts) < 2:
        return
    if not task and trained[0].lower() == "good":  # MVTec's layout
        return
    rest = listing.only(listing.splits != counts.index(max(counts)))
    names = {
        next(filter(split_in, reversed(file.split("/")[:-1])), file.rpartition("/")[0])
        for file in rest.files
    }
    options = " ".join(f"--exclude '{name}'" for name in sorted(names))
    raise InputError(
        f"All training images are of one class, {trained[0]!r}. To learn from good images alone, "
        "give --task anomaly. To draw new splits from the one that has "
        f"{max(counts)} classes, give {options}."
    )
