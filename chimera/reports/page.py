"""The report: one HTML page that needs no network."""

import shlex

from chimera.reports import sentences, students
from chimera.reports.architecture import layers
from chimera.reports.contents import Contents, CutRow
from chimera.reports.figures import draw
from chimera.reports.scorecard import repeat_lines
from chimera.reports.summary import NO_BETTER
from chimera.reports.tables import on_subset, ranked_rows
from chimera.reports.templates import template
from chimera.reports.verdict import verdict

_MOST_ROWS = 200


def _command(uri: str, cut: CutRow) -> str:
    label = [f"--class={cut.label}"] if cut.label.startswith("-") else ["--class", cut.label]
    return shlex.join(["chimera", "threshold", uri, *label, f"--{cut.rate}", str(cut.wanted)])


def render(contents: Contents) -> str:
    result = contents.result
    notes = (*contents.warnings, *repeat_lines(result), *result.comparison.notes)
    return template("page.html").render(
        contents=contents,
        result=result,
        verdict=verdict(contents),
        notes=[note for note in dict.fromkeys(notes) if note != NO_BETTER],
        rows=ranked_rows(result)[:_MOST_ROWS],
        figures=draw(contents, "svg"),
        command=_command,
        on_subset=on_subset,
        layers=layers,
        sentences=sentences,
        students=students,
    )
