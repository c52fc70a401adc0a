"""Load the pages' templates. Jinja escapes users' text."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from chimera import __version__
from chimera.reports.descriptions import short_of_time_note
from chimera.reports.numbers import figure, interval, rounded
from chimera.reports.tables import METRIC_NAMES

_KINDS = {b"\x89": "png", b"\xff": "jpeg", b"<": "svg+xml"}  # by a file's first byte


def embedded(content: bytes) -> str:
    """A picture's file as a URL."""
    return f"data:image/{_KINDS[content[:1]]};base64,{base64.b64encode(content).decode()}"


def readable(numbers: str) -> str:
    """A list of numbers, with fewer digits."""
    return "; ".join(rounded(float(number)) for number in numbers.split(", "))


def template(name: str) -> Template:
    loader = PackageLoader("chimera.reports", "pages")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"embedded": embedded, "readable": readable}
    environment.globals |= {"figure": figure, "interval": interval, "version": __version__}
    environment.globals |= {"metric_names": METRIC_NAMES, "short_of_time_note": short_of_time_note}
    return environment.get_template(name)
