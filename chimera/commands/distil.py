"""`distil`: search for one small network that learns from a result."""

from chimera.config import Settings
from chimera.data.load import read
from chimera.data.options import Reading
from chimera.jobs.result import Published
from chimera.jobs.run import run_job
from chimera.jobs.teaching import student_settings
from chimera.recipes.distil import DISTIL
from chimera.reports.summary import Result


def distil(model: str, given: Settings, started: float) -> Result:
    settings = student_settings(Published.named(model), given)
    return run_job(DISTIL, read(settings.data, settings.part(Reading)), settings, started)
