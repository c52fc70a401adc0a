"""The package works outside the checkout."""

import json
import shutil
import sys

from experiments.jobs import overridden
from tests.helpers import FAST, ROOT, run_process


def test_the_main_job_runs_from_an_installed_copy(client, tmp_path):
    """A wheel and a git address install the same files."""
    source, pip = tmp_path / "source", (sys.executable, "-m", "pip")
    shutil.copytree(ROOT / "chimera", source / "chimera", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        run_process("git", *step, cwd=source)
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    run_process(*pip, "wheel", *offline, source, cwd=tmp_path)
    site, other = tmp_path / "site", tmp_path / "other"
    for target, package in ((site, *tmp_path.glob("*.whl")), (other, f"git+{source.as_uri()}")):
        run_process(*pip, "install", *offline, "--no-compile", "-t", target, package, cwd=tmp_path)
    shutil.rmtree(source)
    first, second = ({f.relative_to(t) for f in t.glob("chimera/**/*")} for t in (site, other))
    assert first == second

    def installed(*command):
        return run_process(*command, cwd=tmp_path, PYTHONPATH=str(site))

    assert str(site) in installed(sys.executable, "-c", "import chimera; print(chimera.__file__)")
    result = json.loads(
        installed(site / "bin/chimera", *overridden(["gaggle", *FAST, "--iterations", 0, "--json"]))
    )
    assert result["metrics"]["test_accuracy"] > 0.8
    installed(site / "bin/chimera", "report", "digits")
    assert "Leaderboard" in (tmp_path / "report.html").read_text(encoding="utf-8")
