import ast
import base64
import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from chimera.runtime.bundle import Bundle, weights_file
from chimera.runtime.genome import Genome
from chimera.runtime.network import Network
from chimera.runtime.pyfunc import Predictor
from chimera.runtime.task import Task
from chimera.runtime.votes import Votes
from tests.helpers import ROOT, TASK, small_genome

IMAGES = np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8)


def predictor(folder, task=TASK):
    torch.manual_seed(0)
    genomes = (small_genome(task), small_genome(task, augment=("hflip",)))
    for member, genome in enumerate(genomes):
        save_file(Network(genome).state_dict(), folder / weights_file(member))
    Bundle(task, genomes, Votes(np.tile([[1.0], [3.0]], len(task.names)))).save(folder)
    return Predictor(folder)


def png(image):
    Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def test_arrays_bytes_and_base64_give_one_table(tmp_path):
    model = predictor(tmp_path)
    table = model.predict(IMAGES)
    assert list(table) == ["prediction", "uncertainty", *(f"probability_{c}" for c in "abc")]
    assert table.iloc[:, 2:].sum(axis=1).tolist() == pytest.approx([1] * 4)
    files = [png(image) for image in IMAGES]
    for same in (
        IMAGES.transpose(0, 3, 1, 2),
        IMAGES.tolist(),
        np.concatenate([IMAGES, np.full((4, 16, 16, 1), 255)], axis=3),
        pd.DataFrame({"image": files}),
        {"image": files},
        [{"image": file} for file in files],
        pd.DataFrame({"image": [base64.b64encode(file).decode() for file in files]}),
        [f"data:image/png;base64,{base64.b64encode(file).decode()}" for file in files],
        [base64.urlsafe_b64encode(file).decode().rstrip("=") for file in files],
    ):
        pd.testing.assert_frame_equal(model.predict(same), table)
    assert list(model.predict(IMAGES[:0])) == list(table)


def test_other_sizes_and_grey_images_are_converted(tmp_path):
    model, flat = predictor(tmp_path), np.full((1, 16, 16, 3), 90)
    pd.testing.assert_frame_equal(model.predict(np.full((1, 40, 23), 90)), model.predict(flat))


def test_strokes_on_a_transparent_ground_are_on_white(tmp_path):
    model, strokes = predictor(tmp_path), IMAGES[..., :1] * (IMAGES[..., 1:2] > 200)
    rgba = np.concatenate([IMAGES * 0, strokes], 3)
    for given in (rgba, rgba.tolist(), [png(image) for image in rgba]):
        pd.testing.assert_frame_equal(model.predict(given), model.predict(255 - strokes))


def test_regression_columns_and_disagreement(tmp_path):
    model = predictor(tmp_path, Task("regression", TASK.shape, ("0", "1"), (5.0, 0.0), (2.0, 1.0)))
    table = model.predict(IMAGES)
    assert list(table) == ["prediction_0", "prediction_1", "uncertainty"]
    with torch.no_grad():
        a, b = (
            n.predict(torch.from_numpy(IMAGES).permute(0, 3, 1, 2))[:, 0] for n in model.networks
        )
    assert table["prediction_0"].tolist() == pytest.approx(
        (5 + 2 * (a + 3 * b) / 4).tolist(), rel=1e-4
    )
    assert (table["uncertainty"] > 0).all()


def test_bad_input_is_refused_and_no_path_is_opened(tmp_path):
    model = predictor(tmp_path)
    (tmp_path / "a.png").write_bytes(png(IMAGES[0]))
    for given, cause in (
        (pd.DataFrame({"image": [str(tmp_path / "a.png")]}), "row 0"),
        (pd.DataFrame({"file": [b""]}), "'image' column"),
        (np.zeros((2, 16, 16, 2)), "3 channels"),
        (np.concatenate([IMAGES, IMAGES[..., :1]], 3), "3 channels, not 4"),
        (IMAGES[0], "one image"),
        (IMAGES[0, :9].tolist(), "one image"),
        (IMAGES * np.nan, "NaN"),
        ([str(tmp_path / "a.png")], "row 0"),
        (np.zeros((100_001, 1, 1)), "limit of 100,000"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.predict(given)


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="upgrade"):
        Genome.from_dict(small_genome(TASK).to_dict() | {"format": 99})


def test_the_runtime_imports_only_itself_and_its_logged_requirements():
    import sys

    allowed = {*sys.stdlib_module_names, "numpy", "pandas", "torch", "cv2", "safetensors", "mlflow"}
    allowed |= {"tifffile", "pydicom", "nibabel", "timm", "PIL", "pillow_heif", "scipy"}
    allowed |= {"transformers", "open_clip"}
    for source in (root := ROOT / "chimera/runtime").rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level <= len(source.relative_to(root).parts)
                assert node.level or node.module.split(".")[0] in allowed
            elif isinstance(node, ast.Import):
                assert {alias.name.split(".")[0] for alias in node.names} <= allowed


def test_a_request_holds_one_large_image_at_a_time(tmp_path):
    model, large = predictor(tmp_path), png(np.zeros((1024, 1024, 3), np.uint8))

    def peak(count):
        tracemalloc.start()
        try:
            assert len(model.predict([large] * count)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert 3 * 2**20 < peak(12) < peak(1) + 2**20
