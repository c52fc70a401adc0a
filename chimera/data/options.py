"""The settings that this package needs. Callers build them with `settings.part(...)`."""

from collections.abc import Container
from dataclasses import dataclass

from chimera.errors import InputError
from chimera.runtime.task import Kind

NONE = "none"  # as a column's name, it refuses the data's own groups or splits
FILTERS = frozenset({"include", "exclude"})
LOCATING = FILTERS | {"path_column", "image_root"}  # the options that find images
LABELLING = frozenset({"label_column", "target_column", "group_column", "split_column", "label_by"})
# The options that only some data takes, and what each is for.
_USES = {
    "path_column": "names a table's column of images",
    "label_column": "names a table's column of labels",
    "target_column": "names a table's column of numbers",
    "group_column": "names a table's column of subjects. For paths, give --group-by",
    "split_column": "names a table's column of splits",
    "image_root": "says where a table's paths start",
    "label_by": "is for a folder of images that has no labels of its own",
    "ignore_value": "marks a mask's unlabelled pixels",
    "include": "chooses among the files of a folder, an archive or a table",
    "exclude": "leaves out files of a folder, an archive or a table, and matches none. A "
    "pattern matches a file's name, a folder on its path or the path's end",
}


@dataclass(frozen=True)
class Reading:
    """How `--data` becomes labelled pixels."""

    task: Kind | None = None
    partition: int = 1
    dims: int | None = None
    image_size: tuple[int, ...] | None = None
    skip_bad: bool = False
    path_column: str | None = None
    label_column: str | None = None
    target_column: tuple[str, ...] | None = None
    group_column: str | None = None
    split_column: str | None = None
    label_by: str | None = None
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    image_root: str | None = None
    ignore_value: str | None = None
    group_by: str | None = None
    normal: tuple[str, ...] | None = None
    corrections: tuple[str, ...] | None = None

    def check_applied(self, applied: Container[str], data: str) -> None:
        """Refuse any option that was given, and that is not among those `applied` to the data."""
        for name, use in _USES.items():
            if getattr(self, name) and name not in applied:
                option = "--" + name.replace("_", "-")
                raise InputError(f"{option} does not apply to {data}. It {use}.")


@dataclass(frozen=True)
class Splitting:
    """How labelled pixels become a task and its splits."""

    task: Kind | None = None
    metric: str | None = None
    tolerance: float | None = None
    group_by: str | None = None
    split_seed: int = 0
    val_share: float | None = None
    test_share: float | None = None
    hold_back: float | None = None
    repeats: int = 1
    repeat: int | None = None
    twins: bool = True
    final: bool = False
    false_alarms: float = 0.05
