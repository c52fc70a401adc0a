"""The settings that this package needs. Callers build them with `settings.part(...)`."""

from dataclasses import dataclass

from chimera.runtime.task import Kind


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
