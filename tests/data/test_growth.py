"""Data that grows keeps its splits."""

import shutil

import numpy as np
import pytest

from chimera.data.load import read
from chimera.data.manifest import Manifest
from chimera.data.options import Reading, Splitting
from chimera.data.prepare import prepare
from chimera.data.shortcuts import find_shortcuts
from tests.helpers import bands, load, save_image, write_folders


def split(path, *earlier, size=None, **options):
    source = read(str(path), Reading(image_size=size))
    return Manifest.of(source, prepare(source, Splitting(**options), earlier))


def places(manifest):
    return dict(zip(manifest.identities.tolist(), manifest.splits.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(6))
def test_no_image_or_group_moves_as_the_data_grows(tmp_path, seed):
    rng, (images, labels), earlier = np.random.default_rng(seed), bands(300, seed), []
    groups = rng.integers(90, size=300) if seed % 2 else None
    for count in (150, 151, 180, 300):
        rows, labels[rng.integers(count)] = rng.permutation(count), 0
        named = {} if groups is None else {"groups": groups[rows]}
        np.savez(tmp_path / "a.npz", x=images[rows], y=labels[rows], **named)
        found = split(tmp_path / "a.npz", *earlier)
        assert all(places(old).items() <= places(found).items() for old in earlier)
        assert len(set(zip(found.groups, found.splits, strict=False))) == len(set(found.groups))
        assert np.bincount(found.splits) / count == pytest.approx([0.68, 0.12, 0.2], abs=0.04)
        again = split(tmp_path / "a.npz", found, *earlier)  # as a resumed job does
        assert np.array_equal(again.identities, found.identities)
        earlier.insert(0, found)


def test_an_image_is_known_at_any_size_and_under_any_name(tmp_path):
    images, labels = bands(70)
    write_folders(tmp_path / "a", images[:60], labels[:60])
    save_image(tmp_path / "a/0/copy.png", images[labels == 0][0])
    first = split(tmp_path / "a", twins=False)
    assert np.array_equal(split(tmp_path / "a", first, twins=False).items, first.items)
    shutil.move(tmp_path / "a/0", tmp_path / "a/renamed")
    write_folders(tmp_path / "a", images[:59:-1], ["new"] * 10)
    assert places(first).items() <= places(split(tmp_path / "a", first, size=(5, 5))).items()


def test_a_group_keeps_its_split_by_name_and_a_divided_one_is_drawn_anew(tmp_path):
    (old, labels), new, file = bands(90), bands(90, 1)[0], tmp_path / "a.npz"
    np.savez(file, x=old, y=labels)
    ungrouped = split(file)
    np.savez(file, x=old, y=labels, groups=np.arange(90) // 3)
    first = split(file, ungrouped, split_seed=5)
    assert places(first) == places(split(file, split_seed=5))
    np.savez(file, x=new, y=labels, groups=np.arange(90) // 3)
    homes = [set(zip(m.groups, m.splits, strict=True)) for m in (first, split(file, first))]
    assert homes[0] == homes[1]


@pytest.mark.parametrize("trait", ["file size", "file format", "image size", "mean brightness", ""])
def test_a_trait_that_gives_the_label_away_is_found(tmp_path, trait):
    for number, image in enumerate(bands(80, size=16, noise=20)[0]):
        odd = number % 2 and trait
        image = image + 30 if odd == "mean brightness" else image
        image = image.repeat(2, 0) if odd == "image size" else image
        name = f"{number % 2}/{number}.{'tif' if odd == 'file format' else 'png'}"
        save_image(tmp_path / name, image)
        with (tmp_path / name).open("ab") as file:
            file.write(bytes(999 * (odd == "file size")))
    found = find_shortcuts(load(tmp_path))
    assert found[trait]["accuracy"] > 0.9 if trait else not found
