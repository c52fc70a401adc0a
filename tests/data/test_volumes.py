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
from chimera.data.load import read
from chimera.data.options import Reading
from chimera.data.readers.files import read_file
from chimera.errors import InputError
from chimera.runtime.images import decode
from tests.data.dicoms import dicom, item, saved
from tests.helpers import invoke, load, run_json, write

RNG = np.random.default_rng(0)


def write_dicom(folder, volume, series="1.2.3", prefix="", **tags):
    """Files are named out of order, and each slice has a scale of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    for at, name in enumerate(RNG.permutation(len(volume))):
        file = pydicom.Dataset()
        file.SOPClassUID, file.SeriesInstanceUID = pydicom.uid.CTImageStorage, series
        file.RescaleSlope, file.RescaleIntercept = 0.5 ** (at % 2), -1000 - at
        stored = (volume[at] - file.RescaleIntercept) / file.RescaleSlope
        file.set_pixel_data(stored.astype(np.uint16), "MONOCHROME2", 16)
        file.ImageOrientationPatient, file.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, at - 2]
        file.InstanceNumber = int(name)
        file.update(tags)
        file.save_as(folder / f"{prefix}{series}-{name}.0", enforce_file_format=True)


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
    assert np.array_equal(read_file(tmp_path / name).pixels[..., 0], volume)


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


def table_of(folder, names):
    write(
        folder / "t.csv",
        "path,target\n" + "".join(f"{name},{n}.5\n" for n, name in enumerate(names)),
    )
    return str(folder / "t.csv")


def enhanced(volume, path):
    """As `write_dicom` places it, in one file whose frames are out of order."""
    order = RNG.permutation(len(volume))
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(PixelSpacing=[1, 1], SliceThickness=9)],
    )
    frames = [
        item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, int(z)])]) for z in order
    ]
    groups = {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": frames,
    }
    saved(dicom(volume[order], Modality="CT", **groups), path)


def test_an_enhanced_file_has_the_geometry_of_its_series(tmp_path):
    volume = RNG.integers(3000, size=(7, 6, 5), dtype=np.uint16)
    write_dicom(tmp_path / "scans/a/series", volume.astype(int), PixelSpacing=[1, 1])
    for name in ("scans/b/one.dcm", "scans/b/two.dcm"):
        enhanced(volume, tmp_path / name)
    source = read(str(tmp_path / "scans"), Reading(dims=3))
    assert source.index.layout.spacing == (1, 1, 1)
    assert np.array_equal(source.images[..., 0], [volume[:, ::-1, ::-1]] * 3)


def test_echoes_are_channels(tmp_path):
    echoes = RNG.integers(999, size=(2, 5, 6, 7))
    for prefix, time, volume in zip("ba", (9, 80), echoes, strict=True):
        write_dicom(tmp_path, volume, prefix=prefix, EchoTime=time, PixelSpacing=[2, 2])
    image = read_file(tmp_path)
    assert np.array_equal(image.pixels, np.moveaxis(echoes, 0, 3))
    assert image.placement[1].tolist() == [2, 2, 1]


@pytest.mark.parametrize(
    ("slices", "tags", "cause"),
    [
        (5, {}, "each of its positions comes 2 times"),
        (2, {}, "a slice is missing or repeated"),
        (1, {"ImagePositionPatient": [0, 0, 4]}, "from 1 to 2 mm apart, so a slice is missing"),
        (1, {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "several planes.*localiser"),
        (1, {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localiser.*odd"),
    ],
)
def test_a_series_that_is_no_volume_names_the_cause(tmp_path, slices, tags, cause):
    volume = RNG.integers(999, size=(5, 6, 7))
    write_dicom(tmp_path, volume)
    write_dicom(tmp_path, volume[:slices], prefix="odd", **tags)
    with pytest.raises(ValueError, match=cause):
        read_file(tmp_path)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("listed", ["table", "folders"])
def test_series_know_their_patients(tmp_path, dims, listed):
    names = [f"{'ab'[n // 4]}/scan.{n}x" for n in range(8)]
    for n, name in enumerate(names):
        volume = RNG.integers(999, size=(2, 4, 4))
        write_dicom(tmp_path / name, volume, f"1.{n}", PatientID=f"p{n // 2}")
    data = table_of(tmp_path, names) if listed == "table" else str(tmp_path)
    subjects = read(data, Reading(dims=dims)).index.subjects
    for column, count in zip(subjects.T, (4, 8), strict=True):
        numbers = np.unique(column, return_inverse=True)[1]
        assert np.array_equal(numbers, np.arange(count).repeat(len(subjects) // count))


def test_slices_have_the_usual_orientation_however_they_are_stored(tmp_path):
    volume = RNG.integers(999, size=(5, 6, 7), dtype=np.int16)
    usual = nibabel.Nifti1Image(volume.T, np.diag([-1.0, 1, 2, 1]))
    turns = [[0, 1], [1, -1], [2, -1]], [[2, -1], [0, 1], [1, 1]]
    for n, scan in enumerate([*(usual.as_reoriented(np.array(t)) for t in turns), usual, usual]):
        nibabel.save(scan, tmp_path / f"{n}.nii")
    source = read(table_of(tmp_path, [f"{n}.nii" for n in range(4)]))
    assert source.index.layout.orientation == "LAS"
    assert np.array_equal(source.images[..., 0], np.tile(volume, (4, 1, 1)))


@pytest.mark.parametrize(("inside", "outside"), [(100, 0), (-900, -900)])
def test_nan_is_background(tmp_path, inside, outside):
    body = np.arange(8, dtype="f4").reshape(2, 2, 2) + inside
    for name in ("v.nii.gz", "v.tif"):
        save(tmp_path / name, np.pad(body, 2, constant_values=np.nan))
        found = read_file(tmp_path / name).pixels[..., 0]
        assert np.array_equal(found, np.pad(body, 2, constant_values=outside))


@pytest.mark.parametrize("dims", [2, 3])
def test_odd_headers_and_other_formats_are_named_as_unreadable(tmp_path, dims):
    sound = nibabel.Nifti1Image(RNG.random((4, 4, 4), "f4"), np.eye(4)).to_bytes()
    odd = {
        "type.nii": sound[:70] + b"\x63\0" + sound[72:],
        "unit.nii": sound[:123] + b"\7" + sound[124:],
    }
    odd |= {"v.mha": b"ObjectType = Image", "v.nrrd": b"NRRD0004"}
    for name, content in (odd | {"sound.nii": sound}).items():
        for label in "ab":
            (tmp_path / label).mkdir(exist_ok=True)
            (tmp_path / label / name).write_bytes(content)
    skipped = read(str(tmp_path), Reading(dims=dims, skip_bad=True)).skipped
    assert len(skipped) == 8 and all(name in " ".join(skipped) for name in odd)
    for content in odd.values():
        with pytest.raises(ValueError):
            decode(content)
