"""Volumes: each slice is a row, and a volume gets one prediction."""

import csv
import io
import sys

import mlflow
import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import tifffile

from chimera.data.dataset import SPLITS
from chimera.data.files import read_file
from chimera.errors import InputError
from tests.helpers import invoke, load, run_json, write

RNG = np.random.default_rng(0)


def write_dicom(folder, volume, series="1.2.3"):
    """Files are named out of order, and each slice has a scale of its own."""
    folder.mkdir(exist_ok=True)
    for at, name in enumerate(RNG.permutation(len(volume))):
        file = pydicom.Dataset()
        file.SOPClassUID, file.SeriesInstanceUID = pydicom.uid.CTImageStorage, series
        file.RescaleSlope, file.RescaleIntercept = 0.5 ** (at % 2), -1000 - at
        stored = (volume[at] - file.RescaleIntercept) / file.RescaleSlope
        file.set_pixel_data(stored.astype(np.uint16), "MONOCHROME2", 16)
        file.ImageOrientationPatient, file.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, at - 2]
        file.InstanceNumber = int(name)
        file.save_as(folder / f"{series}-{name}", enforce_file_format=True)


def save(path, volume):
    if path.suffix == ".gz":
        nibabel.save(nibabel.Nifti1Image(volume.T, np.eye(4)), path)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, volume, photometric="minisblack")
    else:
        write_dicom(path, volume)


@pytest.mark.parametrize("name", ["v.nii.gz", "v.tif", "series"])
def test_every_format_gives_the_same_slices(tmp_path, name):
    volume = RNG.integers(-900, 3000, (7, 6, 5), np.int16)
    save(tmp_path / name, volume)
    assert np.array_equal(read_file(tmp_path / name)[..., 0], volume)


def test_bad_volumes_and_a_missing_extra_name_the_cause(tmp_path, monkeypatch):
    volume = RNG.integers(999, size=(5, 40, 40), dtype=np.int16)
    for series in ("1.1", "1.2"):
        write_dicom(tmp_path / "two", volume, series)
    save(tmp_path / "cut.nii.gz", volume)
    (tmp_path / "cut.nii.gz").write_bytes((tmp_path / "cut.nii.gz").read_bytes()[:3000])
    write(tmp_path / "t.csv", "path,target\ntwo,1\ncut.nii.gz,2\n")
    with pytest.raises(InputError, match=r"(?s)several DICOM series.*not a complete NIfTI"):
        load(tmp_path / "t.csv")
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(InputError, match="extra 'medical'"):
        load(tmp_path / "t.csv", image_size=8)


def test_a_volume_is_scored_and_predicted_by_the_median_of_its_slices(client, tmp_path):
    levels, lines, volumes = RNG.uniform(100, 900, 45), ["path,target,split"], []
    for n, level in enumerate(levels):
        volumes.append(RNG.normal(level, 20, (5 + n % 4, 8, 8)).astype(np.int16))
        volumes[-1][0] = 500  # a slice that says nothing
        save(tmp_path / (name := f"{n:02}" + (".nii.gz", ".tif", "")[n % 3]), volumes[-1])
        lines.append(f"{name},{level},{'test' if n < 9 else 'train'}")
    write("scans.csv", "\n".join(lines))
    write("test.csv", "\n".join(lines[:10]))
    data = load("scans.csv")
    assert sum(len(set(data.items[data.rows[split]])) for split in SPLITS) == 45

    options = ("--time-limit", "none", "--max-epochs", 10)
    metrics = run_json("baseline", "--data", "scans.csv", *options)["metrics"]
    model = mlflow.pyfunc.load_model("models:/scans@champion")
    medians = np.array([model.predict(volume)["prediction"].median() for volume in volumes[:9]])
    error = np.abs(medians - levels[:9]).mean()
    assert error < 80 and metrics["test_mae"] == pytest.approx(error, abs=3)
    assert run_json("evaluate", "scans", "--data", "test.csv")["metrics"]["mae"] == pytest.approx(
        error, abs=0.01
    )
    rows = csv.DictReader(
        io.StringIO(invoke("predict", "scans", "00.nii.gz", "01.tif", "02").stdout)
    )
    assert [float(row["prediction"]) for row in rows] == pytest.approx(medians[:3], abs=0.01)
    sent = pd.DataFrame({"image": [(tmp_path / "01.tif").read_bytes()]})
    assert model.predict(sent)["prediction"].tolist() == pytest.approx(medians[1:2], abs=0.01)
    assert run_json("best", "scans")["metrics"]["test_mae"] == pytest.approx(metrics["test_mae"])


def test_class_folders_of_series_are_volumes_in_three_dimensions(tmp_path):
    volumes = RNG.integers(-900, 3000, (8, 7, 6, 5), np.int16)
    for number, volume in enumerate(volumes):
        (folder := tmp_path / "scans" / "ab"[number // 4]).mkdir(parents=True, exist_ok=True)
        write_dicom(folder / f"scan{number}", volume, f"1.{number}")
    data = load(tmp_path / "scans", dims=3)
    assert data.task.names == ("a", "b")
    assert np.array_equal(data.images[..., 0], volumes[:, :, ::-1, ::-1])  # from LPS to RAS
