"""Volumes that are read whole."""

import itertools

import nibabel
import numpy as np
import pytest
import tifffile

from chimera.data.decoding.canvas import Layout
from chimera.data.load import read
from chimera.data.options import Reading
from chimera.errors import InputError
from chimera.runtime.images import decode
from chimera.runtime.limits import Decoded
from chimera.runtime.rows import to_rows
from tests.helpers import load, write


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("stored", "given", "shape"),
    [
        ((6, 6, 6), {}, (1, 6, 6, 6)),
        ((6, 6, 6), {"dims": 2}, (6, 6, 6)),
        ((6, 6, 6), {"image_size": 4}, (1, 4, 4, 4)),
        ((5, 6, 6), {}, (5, 6, 6)),
        ((5, 6, 7), {"dims": 3, "image_size": "3x4x5"}, (1, 3, 4, 5)),
        ((5, 6, 7, 2), {}, (2, 5, 6, 7)),
        ((2, 5, 6, 7), {}, (2, 5, 6, 7)),
        ((5, 6, 7, 2), {"dims": 2}, (2, 6, 7)),
    ],
)
def test_arrays(stored, given, shape):
    np.savez("a.npz", x=noise(10, *stored), y=np.arange(10) % 2)
    data = load("a.npz", **given)
    assert data.task.shape == shape
    assert any("--dims 2" in note for note in data.notes) == (
        len(shape) == 4 and "dims" not in given
    )


def test_flat_images_are_refused():
    np.savez("a.npz", x=noise(10, 6, 6), y=np.arange(10) % 2)
    with pytest.raises(InputError, match="one slice each"):
        load("a.npz", dims=3)


def test_every_orientation_gives_the_same_voxels():
    scan = nibabel.Nifti1Image(noise(5, 6, 7), np.diag([1.0, 2, 3, 1]))
    layout = Layout((1, 12, 8, 4), "uint8", spacing=(2.0, 1.7, 1.5))
    wanted = to_rows(decode(scan.to_bytes()), layout)
    for order, signs in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        turned = scan.as_reoriented(np.column_stack([order, signs]))
        assert np.array_equal(to_rows(decode(turned.to_bytes()), layout), wanted)


def test_a_body_keeps_its_size_in_millimetres():
    for number, (steps, extent) in enumerate([((1, 1, 2), 24)] * 4 + [((0.5, 1, 1), 18)] * 2):
        places = np.meshgrid(*(np.arange(s / 2, extent, s) for s in steps), indexing="ij")
        cube = (np.abs(np.array(places) - extent / 2) < 4).all(0) * (1000.0 + number) - 1000
        nibabel.save(nibabel.Nifti1Image(cube, np.diag([*steps, 1])), f"{number}.nii.gz")
    write("t.csv", "path,target\n" + "".join(f"{n}.nii.gz,{n}\n" for n in range(6)))
    assert any("--dims 3" in note for note in load("t.csv").notes)
    data = load("t.csv", dims=3)
    assert (data.task.shape, data.task.spacing) == ((1, 12, 24, 24), (2, 1, 1))
    assert (data.images / 1000 + 1).sum((1, 2, 3, 4)) * 2 == pytest.approx([8**3] * 6, rel=0.01)


def test_a_volume_is_never_cut_far_or_given_a_spacing_that_it_lacks():
    layout, body = Layout((1, 8, 8, 8), "uint8", spacing=(1, 1, 1)), noise(8, 8, 8)

    def rows(voxels):
        return to_rows(decode(nibabel.Nifti1Image(voxels.T, np.eye(4)).to_bytes()), layout)

    assert rows(np.pad(body, 4))[0, ..., 0] == pytest.approx(body)  # only air is cut
    with pytest.raises(ValueError, match=r"measures 16 x 8 x 8 mm.* only 8 x 8 x 8 mm"):
        rows(noise(16, 8, 8))
    assert np.array_equal(to_rows(Decoded(body[..., None]), layout)[0, ..., 0], body)
    with pytest.raises(ValueError, match="no voxel spacing"):
        to_rows(Decoded(noise(9, 9, 9, 1)), layout)


def test_the_grid_grows_for_a_large_volume_that_the_sample_missed():
    for n in range(130):
        nibabel.save(nibabel.Nifti1Image(noise(4, 4, 12 if n == 1 else 4), np.eye(4)), f"{n}.nii")
    write("t.csv", "path,target\n" + "".join(f"{n}.nii,{n}.5\n" for n in range(130)))
    assert read("t.csv", Reading(dims=3)).images.shape == (130, 12, 4, 4, 1)


def test_stacks_with_no_spacing_keep_their_proportions():
    for n, air in enumerate((2, 2, 2, 6)):
        stack = np.pad(np.full((4, 4, 4), 200 + n, np.uint8), ((air, air), (6, 6), (6, 6)))
        tifffile.imwrite(f"{n}.tif", stack, photometric="minisblack")
    write("t.csv", "path,target\n" + "".join(f"{n}.tif,{n}.5\n" for n in range(4)))
    assert (read("t.csv", Reading(dims=3)).images > 100).sum((1, 2, 3, 4)).tolist() == [4**3] * 4
