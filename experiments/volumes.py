"""Jobs on volumes, each with an empty store and cache. Prints CSV rows.

FOLDER holds `medmnist/vesselmnist3d.npz` and `vesselmnist3d_64.npz`. `tilted` is generated.
"""

import csv
import itertools
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
from scipy.spatial.transform import Rotation

from experiments.jobs import fresh_job
from experiments.rows import commit

TASKS = {"vesselmnist3d": "auc", "vesselmnist3d_64": "auc", "tilted": "mae"}
_COLUMNS = ("Task", "Dims", "Limit (s)", "Seed", "Metric", "Validation", "Test", "Peak memory (GB)")


def tilted(count: int, seed: int, side: int = 24) -> tuple[np.ndarray, np.ndarray]:
    """An ellipsoid of any tilt, place and brightness in noise, and its volume in voxels."""
    rng, places = np.random.default_rng(seed), np.indices((side,) * 3).reshape(3, -1).T - side / 2
    radii, volumes = rng.uniform(0.1, 0.33, (count, 3)) * side, []
    for own, turn in zip(radii, Rotation.random(count, rng).as_matrix(), strict=True):
        inside = np.square((places - rng.uniform(-3, 3, 3)) @ turn / own).sum(1) < 1
        volumes.append(rng.normal(100 + rng.uniform(30, 70) * inside, 30))
    return np.clip(volumes, 0, 255).astype(np.uint8).reshape(
        count, *[side] * 3
    ), 4.189 * radii.prod(1)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--task", type=click.Choice(list(TASKS)), default="vesselmnist3d", show_default=True)
@click.option("--dims", "all_dims", multiple=True, default=[3], show_default=True)
@click.option("--seconds", default=300, show_default=True)
@click.option("--seed", "seeds", multiple=True, default=[0, 1, 2], show_default=True)
@click.option("--machine", default="A", help="Its name in the benchmarks' page.")
def main(
    folder: Path, task: str, all_dims: list[int], seconds: int, seeds: list[int], machine: str
) -> None:
    writer, metric = csv.writer(sys.stdout, lineterminator="\n"), TASKS[task]
    writer.writerow((*_COLUMNS, "Machine", "Commit"))
    for dims, seed in itertools.product(all_dims, seeds):
        with tempfile.TemporaryDirectory() as scratch:
            data = folder / "medmnist" / f"{task}.npz"
            if task == "tilted":
                (x, y), (new, truth), data = tilted(600, 0), tilted(400, 1), Path(scratch, "t.npz")
                np.savez(data, x_train=x, y_train=y, x_test=new, y_test=truth)
            options = ["--data", data, "--dims", dims, "--metric", metric, "--seed", seed]
            found = fresh_job(Path(scratch), [*options, "--time-limit", seconds])
        scores = (f"{found['metrics'][f'{split}_{metric}']:.4g}" for split in ("val", "test"))
        about = task, dims, seconds, seed, metric.upper()
        writer.writerow((*about, *scores, f"{found['peak_gb']:.1f}", machine, commit()))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
