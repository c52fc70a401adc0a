"""Find which items show one subject: by the data's groups, by DICOM's tags, and by twins."""

import numpy as np

from chimera.data.dataset import Split
from chimera.data.names import printable
from chimera.errors import InputError
from chimera.runtime.images import Array


def numbered(names: Array, given: dict[Split, Array]) -> Array:
    """Number the groups that the data names. Refuse any that its own splits divide."""
    distinct, numbers = np.unique(names, return_inverse=True)
    counts = (np.bincount(numbers[items], minlength=len(distinct)) for items in given.values())
    if len(torn := distinct[np.sum([count > 0 for count in counts], 0) > 1]):
        raise InputError(
            f"{len(torn)} groups are in more than one of the data's splits, such as "
            f"{printable(', '.join(map(str, torn[:5])))}. To draw new splits, give "
            "--split-column none. If a table's column holds no subjects, give --group-column none."
        )
    return numbers


def dicom_groups(subjects: Array) -> tuple[str, Array] | None:
    """What groups DICOM files, and each file's group. None if no two files share one.

    `subjects` is files x (patient, series). One patient for all is the work of an anonymiser, and
    then the series stand in.
    """
    for unit, column in zip(("patients", "series"), subjects.T, strict=True):
        distinct, groups = np.unique(column, return_inverse=True)
        if len(distinct) > 1:
            return (unit, groups) if len(distinct) < len(groups) else None
    return None


def joined(groups: Array, twins: Array) -> Array:
    """Merge the groups that share twins, or any other kin. If none do, all keep their numbers."""
    from scipy.sparse import coo_array  # slow to import, and `predict` needs neither
    from scipy.sparse.csgraph import connected_components

    count = groups.max() + 1
    size = count + twins.max() + 1
    links = coo_array((np.ones(len(groups), bool), (groups, count + twins)), (size, size))
    return connected_components(links, directed=False)[1][groups].astype(int)


def divides(splits: Array, groups: Array) -> bool:
    """Whether any group is in more than one split. Both arrays have a number for each item."""
    return np.unique([splits, groups], axis=1).shape[1] > len(np.unique(groups))
