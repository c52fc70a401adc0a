"""DICOM's patients stay on one side of every split."""

from pathlib import Path

import numpy as np
import pytest

from chimera.data.extra import read_extra
from chimera.data.load import read
from chimera.data.options import Splitting
from chimera.data.prepare import prepare
from chimera.errors import InputError
from tests.data.dicoms import dicom, saved
from tests.data.test_twins import apart, same, scenes, shots
from tests.helpers import PAPER_ONE, load, run_json, save_image, write

RNG = np.random.default_rng(0)


def scan(path, patient, series, pixels=None, **tags):
    pixels = RNG.integers(256, size=(12, 12)) if pixels is None else pixels
    tags |= {"PatientID": f"p{patient}", "SeriesInstanceUID": f"1.{series}"}
    saved(dicom(pixels.astype(np.uint16), **tags), path)


def test_two_series_of_a_patient_are_one_group_in_training_and_in_evaluate(client, monkeypatch):
    for series in range(24):
        for at in range(2):
            scan(Path(f"s{series}/{at}.dcm"), series // 2, series, InstanceNumber=at)
    rows = (f"s{series},{'ab'[series // 2 % 2]},{series}" for series in range(24))
    write("t.csv", "\n".join(["path,label,number", *rows]))
    patients, seen = np.arange(24) // 2, []
    assert same(load("t.csv").groups, patients)
    run_json("baseline", "--data", "t.csv", *PAPER_ONE)
    monkeypatch.setattr("chimera.commands.evaluate.intervals", lambda *a: seen.append(a[3]) or {})
    run_json("evaluate", "t", "--data", "t.csv")
    assert same(seen[0], patients)


def test_near_copies_with_a_new_patient_each_stay_together(tmp_path):
    for number, image in enumerate(shots(scenes(30, (48, 48, 1)), 2)):
        scan(tmp_path / "ab"[number % 30 // 15] / f"{number:02}.dcm", number, number, image[..., 0])
    data = load(tmp_path)
    objects = np.r_[np.tile(np.arange(15), 2), np.tile(np.arange(15, 30), 2)]
    assert same(data.groups, objects) and apart(objects, data.rows)


def test_a_column_of_studies_does_not_divide_a_patient(tmp_path):
    for number in range(48):
        scan(tmp_path / f"{number}.dcm", number // 4, number)
    rows = (f"{number}.dcm,{'ab'[number % 2]},{number // 2}" for number in range(48))
    write(tmp_path / "t.csv", "\n".join(["path,label,study", *rows]))
    assert same(load(tmp_path / "t.csv").groups, np.arange(48) // 4)


def test_too_few_patients_stop_a_job(tmp_path):
    for number in range(20):
        scan(tmp_path / "ab"[number % 2] / f"{number}.dcm", number % 2, number)
    with pytest.raises(InputError, match=r"2 patients, too few .* --group-by"):
        load(tmp_path)
    assert len(load(tmp_path, group_by=".*").rows["test"]) == 4


@pytest.mark.parametrize("pattern", [None, r"p(\d+)_"])
def test_unlabelled_images_of_held_out_subjects_teach_nothing(tmp_path, pattern):
    for number in range(48):
        folder = ("data/a", "data/b", "more")[number % 3]
        path, patient = tmp_path / folder / f"p{number // 3:02}_{number}", number // 3
        if pattern:
            save_image(path.with_suffix(".png"), RNG.integers(256, size=(12, 12), dtype=np.uint8))
        else:
            scan(path.with_suffix(".dcm"), patient, number)
    source = read(str(tmp_path / "data"))
    data = prepare(source, Splitting(group_by=pattern))
    kept = read_extra([str(tmp_path / "more")], data, False, source, pattern)
    assert len(kept) == len(set(data.groups[data.rows["train"]])) < 16
