"""An option for reading either acts on the data, or is refused."""

import numpy as np
import pytest

from chimera.data.options import Reading
from chimera.data.readers.unlabelled import list_inputs
from chimera.errors import InputError
from tests.data.trees import listed, make, parquet, png, rows
from tests.helpers import bands, load

COLUMNS = ("path_column", "label_column", "target_column", "group_column", "split_column")


@pytest.mark.parametrize(
    ("data", "refused"),
    [
        ("pets", (*COLUMNS, "image_root", "exclude")),
        ("a.npz", (*COLUMNS, "image_root", "include", "exclude", "label_by")),
        ("a.parquet", (*COLUMNS, "image_root", "include", "exclude", "label_by")),
    ],
)
def test_an_option_with_nothing_to_act_on_is_refused(tmp_path, data, refused):
    make(tmp_path / "pets", "{cat,dog}/#.png")
    np.savez(tmp_path / "a.npz", x=bands(6)[0], y=bands(6)[1])
    parquet(tmp_path / "a.parquet", label=[0, 1])
    for name in refused:
        value = ("x",) if name in ("target_column", "include", "exclude") else "x"
        with pytest.raises(InputError, match=f"--{name.replace('_', '-')} |no column 'x'"):
            listed(tmp_path / data, **{name: value})


@pytest.mark.parametrize(
    "given",
    [{"label_column": "a", "target_column": ("b",)}, {"group_by": "a", "group_column": "b"}],
)
def test_two_options_for_one_thing_are_refused(given):
    with pytest.raises(InputError, match="not both"):
        load("digits", **given)


def test_inputs_of_mixed_kinds_take_an_option_that_applies_to_any(tmp_path):
    make(tmp_path, "pets/#.png", tables={"t.csv": rows("photo", "pets/{n}.png")})
    image, folder, table = (tmp_path / name for name in ("pets/0.png", "pets", "t.csv"))

    def count(*inputs, **given):
        return sum(listing.count for listing in list_inputs(inputs, Reading(**given), False))

    assert count(image, folder, table, path_column="photo") == 13
    assert count(image, folder, include=("1.png",)) == 2
    with pytest.raises(InputError, match="--path-column does not apply"):
        count(image, folder, path_column="photo")
    with pytest.raises(InputError, match="--include does not apply"):
        count(image, include=("*",))


def test_a_second_column_of_images_in_parquet_is_named_and_can_be_chosen(tmp_path):
    backs = [{"bytes": png(name), "path": None} for name in "ab"]
    path = parquet(tmp_path / "a.parquet", label=[0, 1], back=backs)
    first, second = listed(path), listed(path, path_column="back")
    assert "'back' are not used" in first.notes[0] and first.chosen != second.chosen
    assert list(second.contents()) == [png("a"), png("b")]
