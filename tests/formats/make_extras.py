"""Store a release's pickled estimators, and its jobs on a table, as `extras-N.tar.xz`.

It uses only the public surface, so it runs on any release, and is never run twice for one:

    PYTHONPATH=CHECKOUT python tests/formats/make_extras.py N
"""

import json
import pickle
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

from chimera import GaggleClassifier, GaggleRegressor
from tests.helpers import FAST, PAPER, bands, brightness

BRIEF = {"population": 2, "iterations": 0, "max_epochs": 4, "max_params": 3000}


def estimators(number):
    (images, labels), (plain, levels) = bands(150, noise=20), brightness()
    fitted = {
        "classes": (GaggleClassifier(None, settings=BRIEF), images, np.array([10, 2, 7])[labels]),
        "uneven": (GaggleClassifier(None, settings=BRIEF), images, np.arange(150) < 15),
        "numbers": (GaggleRegressor(None, settings=BRIEF), plain, levels),
    }
    if number > 1:
        from tests.backbones import write_backbone

        read = {"population": 2, "iterations": 0, "max_epochs": 1, "members": 2}
        tuned = read | {"recipe": "paper", "batches": 1, "mutations": {"reset": 1}}
        starts = [write_backbone(name, name) for name in ("test_resnet", "test_vit")]
        large = images.repeat(4, 1).repeat(4, 2)
        for name, start, settings in (
            ("convolutional", starts[0], read),
            ("transformer", starts[1], read),
            ("tuned", starts[1], tuned),
        ):
            fitted[name] = GaggleClassifier(None, start=start, settings=settings), large, labels
        flags = np.column_stack([labels == 0, labels < 2]).astype(int)
        fitted["labels"] = GaggleClassifier(None, settings=BRIEF), images, flags
    expected = {}
    for name, (model, x, y) in fitted.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(model.fit(x, y)))
        methods = [m for m in ("predict", "predict_proba") if hasattr(model, m)]
        expected[name] = {
            method: getattr(model, method)(images[:10]).tolist() for method in methods
        }
    np.save("ten.npy", images[:10])
    Path("pickled.json").write_text(json.dumps(expected))


def jobs_on_a_table():
    """Format 2 read a `target` of 0 and 1 as numbers, and passed over `lesion_id`."""
    images, labels = bands(120)
    Path("scans").mkdir()
    rows = ["path,target,lesion_id"]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(f"scans/{number}.png")
        rows.append(f"scans/{number}.png,{int(label == 0)},L{number // 3}")
    Path("table.csv").write_text("\n".join(rows))
    job = [sys.executable, "-m", "chimera", "gaggle", "--data", "table.csv", "--max-params", "3000"]
    subprocess.run([*job, *FAST, "--figures", "--name", "finished"], check=True)
    options = [*PAPER, "--iterations", "20", "--name", "unfinished"]
    with subprocess.Popen([*job, *options], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("  4 "))
        process.kill()


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if "pycache" in entry.name else entry


if __name__ == "__main__":
    number = int(sys.argv[1])
    target = Path(__file__).resolve().with_name(f"extras-{number}.tar.xz")
    with tarfile.open(target, "x:xz") as archive:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            estimators(number)
            for path in (*Path().glob("*.pickle"), "ten.npy", "pickled.json"):
                archive.add(path, filter=anonymous)
        if number == 2:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                jobs_on_a_table()
                for path in ("scans", "table.csv", "mlflow.db", "mlruns"):
                    archive.add(path, filter=anonymous)
