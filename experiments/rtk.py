"""Check the projector and FDK against RTK on real scans, and let RTK make volumes to estimate.

It needs the extra `rtk`. RTK turns about its Y axis, with the source on +Z at 0 degrees, so its
(X, Y, Z) are our (x, z, -y).
"""

import time
from pathlib import Path
from typing import Any

import click
import nibabel
import numpy as np
import pandas as pd
import torch

from chimera.commands.ct import estimate
from chimera.ct.fdk import backproject, ramp_filtered
from chimera.ct.geometry import Geometry, Protocol
from chimera.ct.poses import Animal
from chimera.ct.projection import project
from chimera.ct.scans import read_scan
from chimera.ct.simulation import misaligned_volumes
from chimera.runtime.images import Array

GEOMETRY, SLICES = Geometry(columns=300, rows=216, photons=0), 200
_SCANS = click.argument("scans", nargs=-1, required=True, type=click.Path(path_type=Path))


def _image(values: Array, spacing: float) -> Any:
    import itk  # takes half a minute

    image = itk.image_from_array(np.ascontiguousarray(values, np.float32))
    image.SetSpacing([spacing] * 3)
    image.SetOrigin([-(count - 1) / 2 * spacing for count in values.shape[::-1]])
    return image


def _run(name: str, blank: Any, given: Any, offset: float) -> Array:
    import itk

    scanner, g = itk.RTK.ThreeDCircularProjectionGeometry.New(), GEOMETRY
    for angle in g.angles:
        scanner.AddProjection(g.source_to_axis, g.source_to_detector, angle, offset, 0)
    types = type(blank) if "FDK" in name else (type(blank), type(blank))
    step = getattr(itk.RTK, name)[types].New()
    step.SetInput(0, blank)
    step.SetInput(1, given)
    step.SetGeometry(scanner)
    step.Update()
    return itk.array_from_image(step.GetOutput())


def rtk_scan(volume: Array, voxel: float, offset: float) -> tuple[Array, Array]:
    """Projections with the detector moved, and a reconstruction that does not know of it."""
    g = GEOMETRY
    detector = _image(np.zeros((g.views, g.rows or 0, g.columns or 0)), g.pixel)
    animal = _image(volume.transpose(1, 0, 2)[::-1], voxel)
    projections = _run("JosephForwardProjectionImageFilter", detector, animal, offset)
    # RTK weighs a view by the gaps beside it, so the first and last get the missing half turn.
    weighted = 2 * projections
    weighted[[0, -1]] /= g.views / 2 + 1
    field = _image(np.zeros((g.size, SLICES, g.size)), g.voxel_size)
    slices = _run("FDKConeBeamReconstructionFilter", field, _image(weighted, g.pixel), 0)
    return projections, slices[::-1].transpose(1, 0, 2)


def _correlation(ours: Any, theirs: Array) -> float:
    return np.corrcoef(np.ravel(ours), theirs.ravel())[0, 1]


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("scan", type=click.Path(path_type=Path))
def compare(scan: Path) -> None:
    """Correlations at three offsets, and the time for one misalignment."""
    rng, g = np.random.default_rng(0), GEOMETRY
    animal = Animal.of(read_scan(scan), g, torch.device("cpu"))
    volume, voxel = animal.posed(g, rng)
    aligned, levels = ramp_filtered(project(volume, voxel, g), g), range(60, 141, 20)
    seconds = []
    for offset in (0, 0.3, -0.8):
        start = time.monotonic()
        projections, slices = rtk_scan(volume.numpy(), voxel, offset)
        seconds.append(time.monotonic() - start)
        heights = [(level - (SLICES - 1) / 2) * g.voxel_size for level in levels]
        ours = [backproject(aligned, g, (0, 0, z), g.size, (offset, -offset)) for z in heights]
        same, opposite = (_correlation(o, slices[levels]) for o in torch.stack(ours, 1).numpy())
        projected = _correlation(project(volume, voxel, g, offset).numpy(), projections)
        print(
            f"{offset:+} mm: projections {projected:.4f}, FDK {same:.4f}, "
            f"FDK with the other sign {opposite:.4f}"
        )
    start = time.monotonic()
    made = sum(
        len(offsets) for offsets, _ in misaligned_volumes(animal, Geometry(), Protocol(), rng)
    )
    own = (time.monotonic() - start) / made
    print(
        f"One misalignment: RTK {min(seconds):.1f} s, ours {own:.2f} s, {min(seconds) / own:.0f}x"
    )


@main.command()
@_SCANS
@click.option("--each", default=5, show_default=True, help="Misalignments of each scan.")
@click.option("--output", type=click.Path(path_type=Path), default="results/rtk")
def volumes(scans: tuple[Path, ...], each: int, output: Path) -> None:
    """Write whole reconstructions of the scans as they lie, and a table of their offsets."""
    output.mkdir(parents=True, exist_ok=True)
    rng, rows = np.random.default_rng(0), list[dict[str, Any]]()
    for scan in map(read_scan, scans):
        for offset in rng.uniform(-1, 1, each):
            _, slices = rtk_scan(scan.voxels, float(scan.spacing.mean()), offset)
            rows.append({"path": f"{len(rows) + 1}.nii", "target_mm": offset, "group": scan.name})
            affine = np.diag([GEOMETRY.voxel_size] * 3 + [1])
            nibabel.save(nibabel.Nifti1Image(slices.T, affine), output / rows[-1]["path"])
    pd.DataFrame(rows).to_csv(output / "offsets.csv", index=False)


@main.command()
@click.argument("models", nargs=-1, required=True)
@click.option("--volumes", "folder", type=click.Path(path_type=Path), default="results/rtk")
def errors(models: tuple[str, ...], folder: Path) -> None:
    """What `ct estimate` makes of those reconstructions."""
    table = pd.read_csv(folder / "offsets.csv")
    for model in models:
        table[model] = estimate(model, [folder / path for path in table["path"]])["misalignment_mm"]
    print(table.round(3).to_string(index=False))
    wrong = table[list(models)].sub(table["target_mm"], axis=0).abs()
    print(wrong.agg(["mean", "max"]).round(3))


if __name__ == "__main__":
    main()
