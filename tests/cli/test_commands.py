import csv
import io
import sys

import mlflow
import numpy as np
import pytest
from PIL import Image

from tests.helpers import bands, invoke, run_json, run_process


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("gaggle --data absent.npz", "No data at"),
        ("gaggle --time-limit soon", "90s"),
        ("gaggle --from resnet19", "scratch"),
        ("gaggle --device cuda:99", "no device"),
        ("gaggle --max-params 3", "No network"),
        ("gaggle --config absent.toml", "absent.toml"),
        ("boost --task regression --vote confusion --method paper", "needs classes"),
        ("baseline --model alexnet", "lenet5, vgg11"),
        ("baseline --max-params 100", "Raise --max-params"),
        ("gaggle --metric mae", "does not suit"),
        ("gaggle --group-by (", "regular expression"),
        ("gaggle --repeats 3 --test-share 0.4", "do not overlap"),
        ("inspect --image-size 9000", "8192"),
        ("prune digits", "no MLflow store"),
        ("predict digits .", "no image files"),
    ],
)
def test_bad_input_exits_with_2_before_anything_is_stored(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    result = invoke(*arguments.split())
    assert result.exit_code == 2 and cause in result.stderr
    assert not result.stdout and not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy(tmp_path):
    code = (
        "import sys; from chimera.cli.main import main\n"
        "main(['gaggle', '--help'], standalone_mode=False); print(*sys.modules)"
    )
    printed = run_process(sys.executable, "-c", code, cwd=tmp_path).split()
    assert "--time-limit" in printed and not {"torch", "mlflow", "numpy", "pydantic"} & set(printed)


def test_an_accented_name_prints_in_an_ascii_locale(client, bands_file, tmp_path):
    command = (
        "chimera",
        "baseline",
        "--data",
        bands_file.rename("cafe\u0301.npz"),
        "--max-epochs",
        1,
    )
    assert "models:/caf\xe9/1" in run_process(*command, cwd=tmp_path, PYTHONIOENCODING="ascii")


def test_progress_goes_to_stderr_and_the_leaderboard_to_stdout(client, bands_file):
    result = invoke(
        "boost",
        "--data",
        bands_file,
        "--members",
        2,
        "--max_epochs",
        1,
        "--json",
        "false",
        "--promote",
        "false",
    )
    assert "2 network of 4 layers" in result.stderr and "left" in result.stderr
    assert ", best " in result.stderr and "member2" not in result.stderr + result.stdout
    assert all(
        word in result.stdout
        for word in (
            "Val acc.",
            "Majority guess",
            "Recall of top",
            "MFLOPs",
            "v2 network of 4 layers",
        )
    )
    assert "is not the champion" in result.stdout


def test_predict_reads_files_folders_and_arrays(client, tmp_path):
    images, labels = bands(200)
    np.savez("odd.npz", x=images, y=np.array(["=SUM(A1)", "[bold]o'clock", "-1"])[labels])
    run_json("baseline", "--data", "odd.npz", "--recipe", "paper", "--max-epochs", 10)
    (tmp_path / "in/.hidden").mkdir(parents=True)
    for number in range(20):
        Image.fromarray(images[number]).save(f"in/{number:02}.PNG")
    (tmp_path / "in/.hidden/junk.png").write_text("junk")
    np.save("many.npy", images[:20])
    rows = list(csv.DictReader(io.StringIO(invoke("predict", "odd", "in", "many.npy").stdout)))
    assert [rows[at]["input"] for at in (0, 19, 20)] == ["in/00.PNG", "in/19.PNG", "many.npy[0]"]
    assert {row["prediction"] for row in rows} == {"'=SUM(A1)", "[bold]o'clock", "-1"}
    expected = mlflow.pyfunc.load_model("models:/odd/1").predict(images[:20])["probability_-1"]
    assert [float(row["probability_-1"]) for row in rows] == pytest.approx([*expected, *expected])

    folder = mlflow.artifacts.download_artifacts("models:/odd/1", dst_path="copy")
    assert invoke("predict", folder, "many.npy", "--output", "out.csv").exit_code == 0
    saved = (tmp_path / "out.csv").read_text()
    assert len(saved.splitlines()) == 21
    for model, path, cause in (
        ("odd", "in/.hidden/junk.png", "junk.png"),
        ("absent", "in", "absent"),
    ):
        result = invoke("predict", model, "many.npy", path, "--output", "out.csv")
        assert result.exit_code == 2 and cause in result.stderr
        assert (tmp_path / "out.csv").read_text() == saved
