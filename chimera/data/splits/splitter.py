"""Split one data set so that no subject is on both sides, and say what that took."""

from collections.abc import Sequence

import numpy as np

from chimera.data.dataset import SPLITS
from chimera.data.listing import ADDED, RELABELLED
from chimera.data.load import Source
from chimera.data.manifest import Manifest, known_splits
from chimera.data.options import Splitting
from chimera.data.splits.drawing import draw_splits
from chimera.data.splits.grouping import dicom_groups, joined, numbered
from chimera.data.splits.kept_splits import keep_splits
from chimera.data.splits.twin_splits import (
    Items,
    copies_notes,
    repeating,
    repeating_notes,
    twins_together,
)
from chimera.errors import InputError
from chimera.runtime.images import Array


class Splitter:
    """Splits one data set.

    Its arrays have an entry for each readable item. Its notes name no file and no subject.
    """

    def __init__(self, source: Source, given: Items, splitting: Splitting) -> None:
        self._source, self._given, self._splitting = source, given, splitting
        kept, subjects = source.index.sizes > 0, source.index.subjects
        self._hashes = source.index.hashes[kept]
        self.notes: list[str] = []
        self.twins = self._find_twins() if splitting.twins else None
        self.twinned: Array | None = None  # as a data set has it
        names = source.listing.groups_by(splitting.group_by)
        self.names = None if names is None else names[kept]
        self.subjects: Array | None = None  # the groups that the data states
        self._dicom_unit = ""
        if self.names is not None:
            self.subjects = numbered(self.names, given)
        if (
            subjects is not None
            and not splitting.group_by
            and (patients := dicom_groups(subjects[kept]))
        ):
            self._dicom_unit, stated = patients  # a column of studies may divide a patient
            self.subjects = stated if self.subjects is None else joined(self.subjects, stated)
        self.groups = self.subjects  # once it has drawn, twins have joined them

    def _find_twins(self) -> Array | None:
        """Among volumes, only exact copies are found."""
        if self._source.index.sizes.max() == 1 and self._source.listing.dims == 2:
            return self._source.twins
        distinct, copies = np.unique(self._hashes, return_inverse=True)
        return copies if len(distinct) < len(copies) else None

    def draw(self, strata: Array, earlier: Sequence[Manifest]) -> Items:
        """Each split's items. Those that the `earlier` manifests have keep their splits."""
        given, items = self._given, self._by_subject(strata)
        if self.twins is not None:
            items = self._by_twins(strata, self.twins, items)
        if earlier:
            known = known_splits(earlier, self._source.identities, self.names)
            items, notes = keep_splits(items, given, strata, self.groups, known, self.subjects)
            self.notes += notes
        if (changes := self._source.listing.changes) is not None:
            items = self._with_corrections(items, changes[self._source.index.sizes > 0])
        if self.groups is not None:
            kinships = [kin for kin in (self.groups, self.twins) if kin is not None]
            self.twinned = repeating(kinships, given, items)
        if self.twinned is not None:
            self.notes += repeating_notes(self.twinned, items)
        elif self.groups is None or self.twins is None:
            self.notes += copies_notes(self._hashes, items)
        if self._source.listing.loose and self.subjects is None:
            self.notes.append(
                "The data names no groups. If several files show one subject, give --group-by or "
                "a group column, or the scores will not hold for new subjects."
            )
        return items

    def _with_corrections(self, items: Items, changes: Array) -> Items:
        """Added images were picked by a model, and so are no fair test of the next one."""
        test, added = items["test"], changes[items["test"]] == ADDED
        if count := np.sum(changes[test] == RELABELLED):
            self.notes.append(
                f"{count:,} of the test labels were corrected. If a model's doubts led to that, "
                "the test score flatters it."
            )
        return items | {"train": np.append(items["train"], test[added]), "test": test[~added]}

    def _by_subject(self, strata: Array) -> Items:
        if not self._dicom_unit:
            return draw_splits(self._given, strata, self.subjects, self._splitting)
        assert self.subjects is not None
        subjects = f"{self.subjects.max() + 1:,} {self._dicom_unit}"
        try:
            items = draw_splits(self._given, strata, self.subjects, self._splitting)
        except InputError as error:
            raise InputError(
                f"The DICOM files are of {subjects}, too few to test on others than it trains on. "
                "Add more. If the files' tags are made up, name the subjects with --group-by, "
                "where '.*' makes each file its own."
            ) from error
        self.notes.append(f"The DICOM files are grouped by their {subjects}.")
        return items

    def _by_twins(self, strata: Array, twins: Array, plain: Items) -> Items:
        sizes = np.bincount(twins)
        count = int((sizes > 1).sum())
        finding = (
            f"{sizes[sizes > 1].sum():,} images look like twins (copies or near copies), in "
            f"{count:,} group{'s' * (count > 1)}"
        )
        drawn = twins_together(self._given, strata, self.subjects, twins, self._splitting, plain)
        if drawn is None and self.subjects is None:
            self.notes.append(
                f"{finding}. There are too few different objects to test on new ones, so the "
                "scores are for new shots of these same objects."
            )
        if drawn is None:
            return plain
        items, self.groups = drawn
        if self.subjects is None or not np.array_equal(self.groups, self.subjects):
            kept = ", which stay together in the drawn splits" * (len(self._given) < len(SPLITS))
            self.notes.append(f"{finding}{kept}. To treat them as unrelated, give --no-twins.")
        return items
