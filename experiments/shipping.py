"""Train a model of each kind, export it, and time and compare its answers in fresh processes."""

import io
import itertools
import json
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from PIL import Image

from experiments.jobs import fresh_job, with_peak_memory
from experiments.rows import add_row, commit
from experiments.standings import markdown

_LEAVES = "small/coffee_symptoms"
# Each model's data, its time limit, and its start if that is not the default.
MODELS = {
    "classes": (_LEAVES, 180, None),
    "heads": ("detail/commutators", 120, None),
    "labels": ("small/pcb_multilabel", 60, None),
    "numbers": ("small/coffee_severity", 60, None),
    "anomalies": ("detail/bottles", 60, None),
    "masks": ("masks/white_cells", 60, None),
} | {
    name: ("small/coffee_severity", 90, name)
    for name in ("facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50")
}
_SCALES, _IMAGES = [(1, 1), (2.3, 2.3), (0.6, 0.6), (1.5, 1.1), (0.8, 1.3)], 40
_FIGURES = ["file_mb", "export_s", "onnx_s", "name_s", "imports_s", "same", "gap", "feature_gap"]
_COLUMNS = ["model", "machine", "commit", "members", *_FIGURES]


def table(rows: pd.DataFrame) -> str:
    header = [
        "Model",
        "File (MB)",
        "Export (s)",
        "`predict`, ONNX (s)",
        "By name, over imports (s)",
    ]
    header += ["Same decisions", "Largest gap", "Features' gap", "Machine, commit"]
    lines = (
        [
            f"`{row.model}`",
            f"{row.file_mb:.0f}",
            f"{row.export_s:.0f}",
            f"{row.onnx_s:.1f}",
            f"{row.name_s - row.imports_s:.1f}",
            "" if np.isnan(row.same) else f"{100 * row.same:.5g}%",
            "" if np.isnan(row.gap) else f"{row.gap:.0e}",
            "" if np.isnan(row.feature_gap) else f"{row.feature_gap:.1g}",
            f"{row.machine}, {row.commit}",
        ]
        for row in rows.itertuples()
    )
    return markdown(header, lines)


def _seconds(run: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.monotonic()
        run()
        times.append(time.monotonic() - start)
    return statistics.median(times)


def _test_files(data: Path, folder: Path) -> list[Path]:
    """Some test images as JPEG files, in several sizes and proportions."""
    sources: list[Any] = sorted(data.glob("test/images/*"))
    for file in data.glob("test-*.parquet"):
        sources += [io.BytesIO(cell["bytes"]) for cell in pd.read_parquet(file).image]
    drawn, files = np.random.default_rng(0).permutation(len(sources))[:_IMAGES], []
    for at, scale in zip(drawn, itertools.cycle(_SCALES)):
        image = Image.open(sources[at])
        width, height = np.multiply(image.size, scale).round().astype(int).tolist()
        files.append(folder / f"{at}.jpg")
        image.resize((width, height)).save(files[-1], quality=95)
    return files


def _agreement(file: Path, images: list[Path], table: pd.DataFrame) -> dict[str, float]:
    """ONNX Runtime on images that Pillow decodes, against the table of `chimera predict`."""
    import onnxruntime

    from chimera.runtime.task import Task

    session = onnxruntime.InferenceSession(file)
    task = Task.from_dict(
        json.loads(session.get_modelmeta().custom_metadata_map["chimera"])["task"]
    )
    same, gaps = list[float](), []
    for image, (_, row) in zip(images, table.iterrows(), strict=True):
        pixels = np.atleast_3d(np.asarray(Image.open(image), np.float32)).transpose(2, 0, 1)
        [first], [decision], *_ = session.run(None, {"images": pixels[None]})
        if task.segments:
            levels = np.array(task.mask_values)[:, 0]
            same.append(np.mean(levels[decision] == np.array(Image.open(row["mask"]))))
            continue
        wanted = row.filter(regex="^probability_|^anomaly_score").to_numpy(float)
        if not task.target.decision_name:
            wanted = row.filter(regex="^prediction").to_numpy(float)
        else:
            same.append(task.target.text(decision) == row.prediction)
        gaps.append((np.abs(first - wanted) / (task.scale or 1)).max())
    return {"same": float(np.mean(same or np.nan)), "gap": max(gaps, default=np.nan)}


def _feature_gap(name: str) -> float:
    """The last stage's maps against those of transformers' own loader, at two sizes."""
    import safetensors.torch
    import torch
    from transformers import AutoModel

    from chimera.backbones.downloads import Downloads
    from chimera.backbones.loading import load_backbone
    from chimera.runtime.trunks import BackboneCache, read_stages

    loaded, theirs, gaps = load_backbone(name, Downloads()), AutoModel.from_pretrained(name), []
    assert loaded
    backbone, cache = (
        loaded.backbone,
        BackboneCache(lambda _: safetensors.torch.load(loaded.weights)),
    )
    for size in (backbone.native, backbone.nearest(112, 168)):
        images = torch.randn(2, 3, *size)
        with torch.no_grad():
            maps, vectors = read_stages(cache.model(backbone, size), images, None, backbone.token)[
                -1
            ]
            wanted = theirs(images, interpolate_pos_encoding=True).last_hidden_state
        if backbone.token:
            maps = torch.cat([vectors["token"][:, None], maps.flatten(2).mT], 1)
        gaps.append(float((maps - wanted).abs().max()))
    return max(gaps)


def measure(name: str, data: Path, folder: Path) -> dict[str, Any]:
    _, seconds, start = MODELS[name]
    options = ["--data", data, "--name", "model", "--time-limit", seconds]
    result = fresh_job(folder, [*options, *["--from", start] * bool(start)])

    def chimera(*arguments: object) -> bytes:
        return with_peak_memory(folder, arguments)[0]

    if name == "classes":  # it is judged with a threshold
        chimera("threshold", "model", "--class", "rust", "--specificity", 0.9)
    file, images = folder / "model.onnx", _test_files(data, folder)
    imports = partial(subprocess.run, [sys.executable, "-c", "import torch, mlflow"], check=True)
    row = {
        "members": result["members"],
        "export_s": _seconds(partial(chimera, "export", "model", file), 1),
        "file_mb": file.stat().st_size / 1e6,
        "onnx_s": _seconds(partial(chimera, "predict", file, images[0])),
        "name_s": _seconds(partial(chimera, "predict", "model", images[0])),
        "imports_s": _seconds(imports),
        "feature_gap": _feature_gap(start) if start else np.nan,
    }
    masks = ["--masks", folder / "masks"] * (name == "masks")
    printed = chimera("predict", "model", *images, *masks)
    table = pd.read_csv(io.BytesIO(printed), keep_default_na=False, dtype={"prediction": str})
    return row | _agreement(file, images, table)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--model", "models", multiple=True, type=click.Choice(list(MODELS)))
@click.option("--machine", default=platform.node(), help="Its name in the table.")
@click.option("--output", type=click.Path(path_type=Path), default="results/shipping")
def main(folder: Path, models: tuple[str, ...], machine: str, output: Path) -> None:
    for name in models or MODELS:
        own = output.resolve() / name.replace("/", "-")
        row = measure(name, folder.resolve() / MODELS[name][0], own)
        run = {"model": name, "machine": machine, "commit": commit()}
        add_row(output / "shipping.csv", run | row, _COLUMNS)
    click.echo(table(pd.read_csv(output / "shipping.csv", dtype={"commit": str})))


if __name__ == "__main__":
    main()
