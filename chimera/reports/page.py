"""The report: one HTML page that needs no network. Jinja escapes users' text."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from chimera import __version__
from chimera.reports import students
from chimera.reports.architecture import side_by_side
from chimera.reports.contents import Contents
from chimera.reports.descriptions import describe, short_of_time_note
from chimera.reports.figures import draw
from chimera.reports.scorecard import repeat_lines
from chimera.reports.tables import METRIC_NAMES, figure, on_subset, ranked_rows
from chimera.reports.verdict import verdict

_MOST_ROWS = 200


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def template(name: str) -> Template:
    loader = PackageLoader("chimera.reports", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.globals |= {"figure": figure, "on_subset": on_subset, "side_by_side": side_by_side}
    environment.filters["embedded"] = _embedded
    environment.globals |= {"repeat_lines": repeat_lines, "verdict": verdict, "students": students}
    environment.globals |= {"describe": describe, "short_of_time_note": short_of_time_note}
    environment.globals |= {"metric_names": METRIC_NAMES, "version": __version__}
    return environment.get_template(name)


def render(contents: Contents) -> str:
    return template("page.html").render(
        contents=contents,
        result=contents.result,
        rows=ranked_rows(contents.result)[:_MOST_ROWS],
        figures=draw(contents, "svg"),
    )
