"""Jobs in which heads lead."""

import io
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from chimera.job.search import Search
from chimera.runtime.shapes import ensemble_mflops, mflops
from chimera.store.candidates import read_candidates
from chimera.store.lineage import networks_of
from tests.backbones import write_backbone
from tests.helpers import FAST, invoke, run_json, specks
from tests.shipping import ships

BRIEF = [*FAST, "--max-epochs", 8, "--members", 4]


def heads(client, name):
    return [found for found in read_candidates(client, name) if found.genome.map_head]


def test_heads_count_specks_and_work_wherever_probes_do(client, monkeypatch):
    monkeypatch.setattr(Search, "_train_finalists", lambda *_: ())  # a network might lead instead
    (x, y, _), (new, counts, places) = specks(160, most=3), specks(100, 1, most=3)
    np.savez("few.npz", x_train=x, y_train=y, x_test=new, y_test=counts)
    np.save("new.npy", new)
    start = ("--from", write_backbone("net", "test_resnet"))
    result = run_json("gaggle", "--data", "few.npz", "--task", "regression", *BRIEF, *start)
    genomes = [member.genome for member in networks_of(client, "few")]
    assert genomes[0].map_head and result["metrics"]["test_mae"] < 0.4  # guessing gives 1
    assert any(
        head.trial.task.mutations and head.trial.task.parent for head in heads(client, "few")
    )
    assert len(genomes) == 1 or ensemble_mflops(genomes) < sum(map(mflops, genomes))

    model = mlflow.pyfunc.load_model(result["model_uri"])
    table = model.predict(new, params={"interval": True, "novelty": True})
    error = np.abs(table.prediction - counts).mean()
    assert error == pytest.approx(result["metrics"]["test_mae"], abs=0.01)
    assert 0.8 <= table.prediction_low.le(counts).mul(table.prediction_high.ge(counts)).mean() < 1
    assert table.prediction.min() >= table.prediction_low.min() == 0
    assert model.predict(255 - new[:2], params={"novelty": True}).novelty.min() > 0.95
    printed = pd.read_csv(io.StringIO(invoke("predict", "few", "new.npy", "--interval").stdout))
    assert np.allclose(printed.prediction_high, table.prediction_high, atol=1e-4)

    _, shipped, answers = ships("few", new[:5], "--map")
    assert np.allclose([one["values"].item() for one in answers], shipped.prediction, atol=0.01)

    np.save("ones.npy", new[counts == 1][:10])
    maps = [np.load(line["map"]) for line in run_json("explain", "few", "ones.npy")["maps"]]
    peaks = [np.unravel_index(heat.argmax(), heat.shape) for heat in maps]
    assert (np.abs(peaks - places[counts == 1][:10]).max(1) <= 10).sum() >= 9

    assert run_json("prune", "few")["metrics"] == pytest.approx(result["metrics"])
    assert run_json("best", "few")["candidates"] and run_json("audit", "few")["rows"] == 260
    assert invoke("report", "few").exit_code == 0
    assert "judges each part of an image" in Path("report.html").read_text(encoding="utf-8")
    np.save("more.npy", specks(20, 2, most=3)[0])
    brief = (*FAST, "--iterations", 0, "--max-epochs", 1, "--from", "scratch", "--max-mflops", 1)
    assert run_json("distil", "few", "--unlabelled", "more.npy", *brief)["members"] == 1
