"""`distil`: search for one small network that learns from a result."""

from collections.abc import Collection

from chimera.config import Settings
from chimera.errors import InputError
from chimera.job.recipes.distil import DISTIL
from chimera.job.run import run_job
from chimera.job.teaching import student_settings
from chimera.reports.summary import Result
from chimera.results.earlier import data_of, is_there
from chimera.results.published import Published
from chimera.store.jobs import read_job


def distil(model: str, given: Settings, started: float, typed: Collection[str] = ()) -> Result:
    """Distil a result. `typed` are the settings that the command line gave."""
    teacher = Published.named(model, "distil")
    settings = student_settings(teacher, given)
    try:
        source = data_of(read_job(teacher.job.client, teacher.job.run_id), settings)[0]
    except InputError as error:
        if not is_there(settings):
            raise
        raise InputError(
            f"The images or labels are not those that {teacher.uri} learnt from. {error} Give "
            "those with --data, or train it again."
        ) from error
    return run_job(DISTIL, source, settings, started, typed=typed)
