"""Export a model, and hold its ONNX file to the answers of the model itself."""

import io
import re
import shutil
import tempfile
import textwrap
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from PIL import Image

from tests.helpers import invoke


def predicted(*arguments):
    found = invoke("predict", *arguments)
    assert found.exit_code == 0, found.stderr
    return pd.read_csv(io.StringIO(found.stdout), keep_default_na=False, dtype={"prediction": str})


def in_several_sizes(images, folder):
    """Write each image as a PNG file, in turns as it is, larger, smaller and stretched."""
    scales, files = [(1, 1), (2.3, 2.3), (0.8, 0.8), (1.7, 1.2), (0.9, 1.4)], []
    for at, image in enumerate(map(Image.fromarray, images)):
        size = np.multiply(image.size, scales[at % len(scales)]).round().astype(int).tolist()
        files.append(Path(folder, f"{at}.png"))
        image.resize(size, Image.Resampling.BILINEAR).save(files[-1])
    return files


def run_card(card, image):
    """Run the program of a model card on an image file. Gives its variables."""
    program = re.search(
        r"^    import json.*?\n(?=\n##)", card.read_text(), re.DOTALL | re.MULTILINE
    )
    shutil.copy(image, card.with_name("image.jpg"))
    with chdir(card.parent), redirect_stdout(io.StringIO()):
        exec(textwrap.dedent(program[0]), variables := {})
    return variables


def ships(model, images, *extras):
    """Gives the ONNX file, the model's table, and what the card's program got for each image."""
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    done = invoke("export", model, file := folder / "model.onnx", *extras)
    assert done.exit_code == 0 and re.search(r"on \d+ of the job's images", done.stderr), (
        done.stderr
    )
    files, flags = in_several_sizes(images, folder), [e for e in extras if e == "--novelty"]
    wanted, found = (predicted(one, *files, *flags) for one in (model, file))
    if "uncertainty" in wanted and not wanted.filter(like="probability").size:  # numbers
        wanted, found = (table.astype({"prediction": float}) for table in (wanted, found))
    pd.testing.assert_frame_equal(found, wanted, atol=0.01)
    answers = [run_card(folder / "model.onnx.md", one) for one in files]
    if "--map" in extras:
        assert invoke("explain", model, files[3], "--output", folder / "maps").exit_code == 0
        [[heat]] = onnxruntime.InferenceSession(file).run(["map"], {"images": answers[3]["images"]})
        explained = np.load(folder / "maps/3.npy")
        assert np.ptp(explained) and np.abs(heat - explained).max() < 0.02 * np.ptp(explained)
    return file, wanted, answers
