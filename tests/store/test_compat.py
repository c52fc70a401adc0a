import ast

import pytest

from chimera.store import compat
from chimera.store.candidates import read_candidates
from tests.helpers import ROOT, invoke, run_json

DOCUMENTED = ("artifacts", "entities", "exceptions", "models", "pyfunc", "pytorch", "types")


@pytest.mark.parametrize("key", compat.PRIVATE)
def test_this_mlflow_has_the_private_name(key):
    assert callable(compat.private(key))


def test_no_other_module_imports_an_undocumented_part_of_mlflow():
    for source in (ROOT / "chimera/tracking").glob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("mlflow."):
                assert node.module.split(".")[1] in DOCUMENTED, source


def test_a_job_runs_without_the_private_names(client, bands_file, monkeypatch):
    for key, name in compat.PRIVATE.items():
        monkeypatch.setitem(compat.PRIVATE, key, f"{name}_is_gone")
    assert not any(map(compat.private, compat.PRIVATE))
    job = ("baseline", "--data", bands_file, "--recipe", "paper", "--max-epochs", 1, "--no-figures")
    assert run_json(*job)["champion"]
    assert [candidate.role for candidate in read_candidates(client, "bands")] == ["population"]
    assert invoke("doctor").exit_code == 0
