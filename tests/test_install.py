"""The package works outside the checkout."""

import json
import shutil
import sys

import pytest

from experiments.jobs import overridden
from tests.helpers import FAST, ROOT, run_process


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_main_job_runs_from_an_installed_copy(client, tmp_path, way):
    source, site, pip = tmp_path / "source", tmp_path / "site", (sys.executable, "-m", "pip")
    shutil.copytree(ROOT / "chimera", source / "chimera", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    if way == "wheel":
        run_process(*pip, "wheel", *offline, source, cwd=tmp_path)
        [package] = tmp_path.glob("*.whl")
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
            run_process("git", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    run_process(*pip, "install", *offline, "--target", site, package, cwd=tmp_path)
    shutil.rmtree(source)

    def installed(*command):
        return run_process(*command, cwd=tmp_path, PYTHONPATH=str(site))

    assert str(site) in installed(sys.executable, "-c", "import chimera; print(chimera.__file__)")
    result = json.loads(
        installed(site / "bin/chimera", *overridden(["gaggle", *FAST, "--iterations", 0, "--json"]))
    )
    assert result["metrics"]["test_accuracy"] > 0.8
    if way == "wheel":
        installed(site / "bin/chimera", "report", "digits")
        assert "Leaderboard" in (tmp_path / "report.html").read_text(encoding="utf-8")
