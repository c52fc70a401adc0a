"""From volumes to an estimate, with a scanner so small that it takes seconds."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from chimera.ct.fdk import backproject, ramp_filtered
from chimera.ct.geometry import Geometry, load_setup
from chimera.ct.phantoms import phantom
from chimera.ct.projection import project
from chimera.errors import InputError
from experiments.jobs import overridden
from tests.helpers import FAST, candidate_tags, invoke, run_json, write
from tests.pretend_gpu import pretend_gpu

SCANNER = {"size": 64, "views": 60, "photons": 100_000}
SIZES = {"poses": 4, "misalignments": 6, "slices": 6, "window": 24}
VOXEL = 0.125


def toml(path, settings):
    write(path, "".join(f"{key} = {value!r}\n" for key, value in settings.items()))
    return path


def save_nifti(path, voxels, affine=None):
    """`voxels` are Z x Y x X."""
    affine = np.diag([VOXEL] * 3 + [1]) if affine is None else affine
    nibabel.save(nibabel.Nifti1Image(voxels.T, affine), path)
    return path


def save_dicom(folder, voxels):
    """As scanners do: LPS, in Hounsfield units with an intercept, and here from the top down."""
    Path(folder).mkdir()
    series = generate_uid()
    for number, z in enumerate(reversed(range(len(voxels)))):
        file = Dataset()
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SOPClassUID, file.SeriesInstanceUID = CTImageStorage, series
        file.set_pixel_data((8000 + 9000 * voxels[z, ::-1, ::-1]).astype("u2"), "MONOCHROME2", 16)
        file.RescaleSlope, file.RescaleIntercept, file.PixelSpacing = 1, -9000, [VOXEL] * 2
        file.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        file.ImagePositionPatient = [0, 0, z * VOXEL]
        file.save_as(f"{folder}/{number}.dcm", enforce_file_format=True)
    return folder


def scanned(offset):
    """A phantom that is in no data set, projected with the detector really moved."""
    geometry = Geometry(**SCANNER)
    volume = torch.tensor(phantom(99, geometry).voxels) * 0.8
    filtered = ramp_filtered(project(volume, VOXEL, geometry, offset), geometry)
    slices = [backproject(filtered, geometry, (0, 0, z * VOXEL), 64)[0] for z in range(-12, 12)]
    return torch.stack(slices).numpy()


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ct")
    scanner = toml(folder / "scanner.toml", SCANNER | SIZES)
    run_json("ct", "simulate", "--geometry", scanner, "--output", folder / "arcs")
    return folder / "arcs"


def test_a_simulation_leaves_no_tensor_on_the_wrong_device(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "Generator", lambda _: torch.default_generator)
    scanner = toml(tmp_path / "s.toml", SCANNER | SIZES | {"poses": 1, "misalignments": 1})
    scan = save_nifti(tmp_path / "one.nii", phantom(1, Geometry(**SCANNER)).voxels)
    with pretend_gpu() as waits:
        options = "--geometry", scanner, "--output", tmp_path / "arcs", "--device", "cuda"
        run_json("ct", "simulate", scan, *options)
    assert waits and (tmp_path / "arcs").is_dir()


def test_a_model_gives_one_answer_however_the_volume_is_stored(client, simulated):
    result = run_json("gaggle", "--data", simulated, *FAST, "--max-epochs", 8, "--from", "scratch")
    assert result["metrics"]["test_mae"] < 0.25  # guessing gives 0.5
    assert {"test_within_tolerance", "val_held_back_mae"} <= set(result["metrics"])

    def estimates(*arguments):
        found = run_json("ct", "estimate", "arcs", *arguments)
        assert "positive misalignment" in found["convention"]
        return [volume["misalignment_mm"] for volume in found["volumes"]]

    voxels = scanned(0.6)
    plain, opposite = estimates(save_nifti("a.nii", voxels), save_nifti("b.nii", scanned(-0.6)))
    assert plain > 0.3 and opposite < -0.3
    stored = [save_nifti("hounsfield.nii.gz", 3000 * voxels - 1000), save_dicom("series", voxels)]
    for order in ([[0, 1], [1, -1], [2, 1]], [[1, 1], [0, 1], [2, -1]], [[2, -1], [0, -1], [1, 1]]):
        stored.append(f"turned{len(stored)}.nii")
        nibabel.save(nibabel.load("a.nii").as_reoriented(np.array(order)), stored[-1])
    assert estimates(*stored) == pytest.approx([plain] * 5, abs=0.005)
    finer = voxels.repeat(2, 1).repeat(2, 2)
    save_nifti("finer.nii", finer, np.diag([VOXEL / 2, VOXEL / 2, VOXEL, 1]))
    assert estimates("finer.nii") == pytest.approx([plain], abs=0.1)

    tifffile.imwrite("stack.tif", voxels[:, ::-1])
    refusal = invoke("ct", "estimate", "arcs", "stack.tif")
    assert refusal.exit_code == 2 and "--axes and --voxel" in refusal.stderr
    assert estimates("stack.tif", "--axes", "RPS", "--voxel", VOXEL) == pytest.approx([plain])
    printed = invoke("ct", "estimate", "arcs", "a.nii")
    assert printed.stdout.startswith("input,misalignment_mm,spread_mm,slices,within_tolerance")
    assert printed.stdout.endswith("False\n") and "positive misalignment" in printed.stderr
    assert "ct estimate" in invoke("predict", "arcs", "a.nii").stderr


def test_the_paper_recipe_follows_the_ct_protocol(client, simulated):
    small = ("--data", simulated, "--recipe", "paper", "--max-epochs", 1)
    run_json("baseline", *small, "--delta-grid", "0,0.1,0.5", "--name", "grid")
    deltas = [float(tags["huber_delta"]) for tags in candidate_tags(client, "grid").values()]
    assert sorted(np.array(deltas) / max(deltas)) == pytest.approx([0, 0.2, 1])
    options = ("--population", 2, "--iterations", 0, "--batches", 1, "--partition", 2)
    result = run_json("gaggle", *small, *options, "--config", toml("head.toml", {"head": [16, 16]}))
    assert result["members"] == 2
    for tags in candidate_tags(client, "arcs").values():
        head = json.loads(tags["genome"])["head"]
        assert (head["hidden"], head["dropout"]) == ([16, 16], 0.5)


def test_animals_stay_whole_and_the_partitions_differ_in_validation(simulated):
    table = pd.read_csv(simulated / "volumes.csv")
    assert len(table) == 8 * 4 * 6 and table.target_mm.abs().max() <= 1
    homes = table.groupby("group")[["split", "split_2"]]
    assert (homes.nunique() == 1).all(axis=None)
    first, second = homes.first().T.to_numpy()
    assert list(first == "test") == list(second == "test")
    assert (first == "val").any() and not ((first == "val") & (second == "val")).any()
    assert (simulated / "preview.png").read_bytes().startswith(b"\x89PNG")


def test_simulation_reads_each_format_and_repeats_with_its_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    voxels = phantom(1, Geometry(**SCANNER)).voxels
    tifffile.imwrite("b.tif", voxels)
    volumes = (save_nifti("a.nii.gz", voxels), "b.tif", save_dicom("c", voxels))
    options = ("--poses", 1, "--misalignments", 2, "--slices", 2, "--window", 16)

    assert "Assumed geometry" in invoke("ct", "simulate", "c", *options, "--output", "any").stderr
    options += ("--geometry", toml("scanner.toml", SCANNER))

    def files(output, seed):
        done = invoke("ct", "simulate", *volumes, *options, "--output", output, "--seed", seed)
        assert done.exit_code == 0 and "Assumed geometry" not in done.stderr
        return [path.read_bytes() for path in sorted(Path(output).rglob("*.tif"))]

    first = files("one", 0)
    assert len(first) == 6 and first == files("two", 0) != files("three", 1)
    write("bad.nii", "no volume")
    for arguments, cause in (
        (["a.nii.gz", "--output", "one"], "not empty"),
        (["a.nii.gz", "./a.nii.gz", "--output", "new"], "twice"),
        (["a.nii.gz", "bad.nii", "--output", "new"], "bad.nii"),
        (["a.nii.gz", "--span", 360, "--output", "new"], "sign"),
    ):
        refusal = invoke("ct", "simulate", *arguments)
        assert refusal.exit_code == 2 and cause in refusal.stderr and not Path("new").exists()


def test_the_whole_scenario_is_one_command(client, simulated):
    sizes = {"poses": 1, "misalignments": 3, "slices": 2, "window": 16}
    options = overridden(["gaggle", *FAST, "--max-epochs", 1, "--iterations", 0, "--members", 1])[
        1:
    ]
    result = run_json("ct", "run", "--geometry", toml("scanner.toml", SCANNER | sizes), *options)
    assert result["model_uri"] == "models:/ct/1" and Path("results/ct/preview.png").exists()
    shutil.copytree(simulated, "other")
    assert len(run_json("evaluate", "ct", "--data", "results/ct")["groups"]) == 8
    assert invoke("evaluate", "ct", "--data", "other").exit_code == 2  # its windows are larger


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"source_to_detector": 100}, "more than source_to_axis"),
        ({"pixels": 0.1}, "no setting 'pixels'"),
        ({"views": 10**6}, "views"),
    ],
)
def test_a_bad_geometry_names_the_cause(tmp_path, given, cause):
    with pytest.raises(InputError, match=cause):
        load_setup(toml(tmp_path / "scanner.toml", given), "default", {})
