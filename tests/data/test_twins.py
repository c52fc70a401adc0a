from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy import ndimage

from chimera.data import load as loading
from chimera.data.dataset import SPLITS
from chimera.data.decoding.decode import as_stored
from chimera.data.duplicates import similarity as likeness
from chimera.data.duplicates import twins
from chimera.data.load import read
from chimera.data.options import Splitting
from chimera.data.prepare import prepare
from chimera.data.splits.drawing import draw_splits
from tests.helpers import SHARED

ON, OFF = Splitting(), Splitting(twins=False)


def scenes(count, shape=(32, 32, 1), seed=0):
    noise = np.random.default_rng(seed).normal(size=(count, *shape))
    smooth = ndimage.gaussian_filter(noise, (0, 1.2, 1.2, 0))
    return (128 + 30 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


def shots(images, times=1, seed=0):
    """Each image so many times, under other light and with other noise."""
    rng, images = np.random.default_rng(seed), np.tile(images, (times, 1, 1, 1))
    lit = images * rng.uniform(0.6, 1.1, (len(images), 1, 1, 1)) + rng.normal(0, 2, images.shape)
    return lit.clip(0, 255).astype(np.uint8)


def augmented(images):
    def change(at, image):
        image = np.rot90(image[:, :: 1 if at & 4 else -1, 0], at)
        image = ndimage.shift(image, (at % 3 - 1, 0.7), order=1, mode="reflect")
        return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], 0)

    return np.array([change(*each) for each in enumerate(shots(images))])[..., None]


def find(images):
    hashes = [as_stored(image, "float32")[1] for image in images]
    return twins.find_twins(images, np.array(hashes, np.uint64))


def same(groups, others):
    return len(set(groups)) == len(set(others)) == len(set(zip(groups, others, strict=True)))


def source_of(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return read(str(tmp_path / "data.npz"))


def apart(groups, rows):
    return sum(len(set(groups[rows[s]])) for s in SPLITS) == len(set(groups))


def test_mirrored_turned_shifted_and_compressed_copies_are_twins():
    images = scenes(100)
    assert same(find(np.r_[images, augmented(images[:24])]), np.r_[:100, :24])


def test_the_search_by_cells_finds_them_too(monkeypatch):
    monkeypatch.setattr(likeness, "_search_all", likeness._search_cells)
    images = scenes(400)
    groups = find(np.r_[images, augmented(images[:40])])
    assert len(set(groups[:400])) == 400 and np.mean(groups[:40] == groups[400:]) > 0.9


@pytest.mark.parametrize("shape", [(16, 16, 3), (8, 128, 1), (20, 20, 6), (800, 30, 2)])
@pytest.mark.parametrize(("dtype", "unit"), [("uint16", 200), ("int16", -9), ("float32", 1e-20)])
def test_any_shape_and_type(shape, dtype, unit):
    images = scenes(40, shape)
    images = (np.r_[images, shots(images[:5])] * float(unit)).astype(dtype)
    assert same(find(images), np.r_[:40, :5])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(30))
def test_odd_images_keep_copies_together_in_any_order(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.choice([1, 2, 9, 12, 70]), *rng.choice([1, 2, 5, 8, 33], 2), rng.integers(1, 5))
    images = (rng.integers(-1, 2, shape) * rng.choice([1e-30, 1, 3e38])).astype(np.float32)
    flat = rng.random(len(images)) < rng.choice([0, 0.5, 1])
    images[flat] = rng.random((flat.sum(), 1, 1, 1))
    groups, order = find(np.r_[images, images[:1]]), rng.permutation(len(images))
    assert groups[0] == groups[-1] and set(groups) == set(range(groups.max() + 1))
    assert same(find(images[order]), groups[order])


def test_flat_images_are_twins_only_of_their_copies():
    flat = np.arange(20, dtype=np.uint8).reshape(-1, 1, 1, 1) + np.zeros((50, 50, 3), np.uint8)
    assert same(find(np.r_[flat, flat[:2], scenes(20, (50, 50, 3))]), np.r_[:20, :2, 20:40])


def test_different_objects_that_look_alike_are_not_twins():
    rng, grid = np.random.default_rng(0), np.indices((24, 24)) - 11.5
    widths = rng.uniform(1, 4, (300, 2, 1, 1))
    blobs = np.exp(-((grid / widths) ** 2).sum(1)) + rng.normal(0, 0.01, (300, 24, 24))
    assert len(set(find(blobs[..., None]))) > 285


def test_long_bursts_are_grouped():
    assert same(find(shots(scenes(15, (16, 16, 1)), 40)), np.tile(np.arange(15), 40))


def test_a_huge_chain_is_cut_at_its_weak_links_and_other_groups_stay():
    pairs = np.array([np.r_[:49, 60], np.r_[1:50, 61]])
    leads = np.r_[np.where(np.arange(49) % 5 == 4, 1.1, 3), 1.1]
    wanted = np.r_[np.arange(50) // 5, 50:61, 60, 62:100]
    assert same(twins._groups(100, pairs, leads), wanted)


@pytest.mark.parametrize("seed", range(20))
def test_twins_are_dealt_evenly_and_every_class_stays_in_training(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(900), rng.choice([1, 1, 1, 2, 4], 900))
    strata = np.r_[0, 1, 1, rng.integers(2, 8, 897)][groups]
    strata[rng.integers(len(strata), size=4)] = 8, 8, 9, 2
    rows = draw_splits({"train": np.arange(len(groups))}, strata, groups, Splitting(), twins=True)
    assert apart(groups, rows) and set(strata[rows["train"]]) == set(strata)
    assert sorted(np.concatenate(list(rows.values()))) == list(range(len(groups)))
    taken = np.bincount(strata[rows["test"]], minlength=10)
    assert np.abs(taken - 0.2 * np.bincount(strata, minlength=10))[2:8].max() < 8


@pytest.mark.parametrize("kind", [int, float])
def test_drawn_splits_keep_twins_together(tmp_path, kind):
    objects = np.tile(np.arange(40), 3)
    source = source_of(tmp_path, x=shots(scenes(40), 3), y=(objects % 2).astype(kind))
    data = prepare(source, ON)
    assert same(data.groups, objects) and apart(objects, data.rows)
    assert data.twinned is None and not data.held_back
    (note,) = (note for note in data.notes if "twin" in note)
    assert "120 images" in note and "40 groups" in note and "--no-twins" in note
    assert not apart(objects, prepare(source, OFF).rows)


def test_repeats_test_other_rows_and_share_one_search(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(loading, "find_twins", lambda *a: calls.append(1) or twins.find_twins(*a))
    source = source_of(tmp_path, x=shots(scenes(40), 2), y=np.arange(80) % 2)
    found = [prepare(source, replace(ON, repeats=5, repeat=at)) for at in range(1, 6)]
    assert sorted(np.concatenate([data.rows["test"] for data in found])) == list(range(80))
    assert all(apart(data.groups, data.rows) for data in found) and len(calls) == 1


@pytest.mark.parametrize("case", ["no twins", "within groups", "volumes"])
def test_nothing_changes_where_twins_do_not_apply(tmp_path, case):
    images = shots(scenes(30), 2)
    arrays = {
        "no twins": {"x": scenes(60)},
        "within groups": {"x": images, "groups": np.arange(60) % 15},
        "volumes": {"x": images},
    }[case]
    source = source_of(tmp_path, y=np.arange(60) % 2, **arrays)
    if case == "volumes":
        index = replace(source.index, sizes=2 * source.index.sizes)
        source = replace(source, images=source.images.repeat(2, 0), index=index)
    data, plain = prepare(source, ON), prepare(source, OFF)
    assert data.digest(*SPLITS) == plain.digest(*SPLITS) and data.notes == plain.notes
    assert np.array_equal(data.groups, plain.groups) and data.twinned is None


def test_classes_of_one_object_each_are_split_as_usual(tmp_path):
    source = source_of(tmp_path, x=shots(scenes(12), 6), y=np.arange(72) % 12)
    data = prepare(source, ON)
    assert (
        data.digest(*SPLITS) == prepare(source, OFF).digest(*SPLITS) and len(set(data.groups)) == 72
    )
    assert "new shots of these same objects" in data.notes[0]


def test_the_datas_own_splits_stay_and_their_twins_are_marked(tmp_path):
    images = scenes(80)
    val = np.r_[images[50:60], shots(images[:2])]
    test = np.r_[images[60:], images[2:3], shots(images[[3, 4, 50]])]
    parts = {"train": images[:50], "val": val, "test": test}
    arrays = {f"x_{s}": x for s, x in parts.items()}
    source = source_of(
        tmp_path, **arrays, **{f"y_{s}": np.arange(len(x)) % 2 for s, x in parts.items()}
    )
    data = prepare(source, ON)
    assert data.digest(*SPLITS) == prepare(source, OFF).digest(*SPLITS)
    assert [data.twinned[data.rows[split]].sum() for split in SPLITS] == [0, 2, 4]
    assert data.notes[1].startswith("2 of the validation images have a twin")
    assert data.notes[2].startswith("4 of the 24 test images have a twin")


def test_twins_join_the_groups_that_the_data_names(tmp_path):
    objects, groups = np.tile(np.arange(40), 2), np.arange(80) // 2
    source = source_of(tmp_path, x=shots(scenes(40), 2), y=objects % 2, groups=groups)
    data = prepare(source, ON)
    assert same(data.groups, objects // 2) and data.twinned is None
    assert apart(objects, data.rows) and apart(groups, data.rows)
    assert not apart(objects, prepare(source, OFF).rows)


def test_an_image_that_every_subject_has_joins_none_and_is_not_scored(tmp_path):
    images, groups = scenes(80), np.arange(80) // 4
    images[::4] = images[0]
    data = prepare(source_of(tmp_path, x=images, y=np.arange(80) % 2, groups=groups), ON)
    test = data.rows["test"]
    assert same(data.groups, groups) and np.array_equal(data.twinned[test], test % 4 == 0)


@pytest.mark.parametrize(
    ("name", "least", "most"), [("magnetic_tile", 0.9, 1), ("radio_galaxies", 0, 0.05)]
)
def test_real_images(name, least, most):
    path = SHARED / "small" / name / "train-00000-of-00001.parquet"
    if not path.exists():
        pytest.skip(f"{name} is not in the shared data")
    source = read(str(path))
    groups = np.arange(len(source.images)) if source.twins is None else source.twins
    sizes = np.bincount(groups)
    assert least <= np.mean(sizes[groups] > 1) <= most and sizes.max() < 20
