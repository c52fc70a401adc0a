"""Keep weights that are not public from reaching a remote store unasked."""

from chimera.backbones.sources import why_private
from chimera.config import Settings
from chimera.errors import InputError
from chimera.store.jobs import is_remote
from chimera.store.lineage import is_logged


def check_uploads(settings: Settings, searches: bool) -> None:
    """Refuse to send private weights to a remote store, unless the user allows it.

    Every candidate holds, or is made from, the weights that it starts from.
    """
    starts = [name for name in settings.starts(searches) if not is_logged(name)]
    if settings.upload_weights or not starts:
        return
    if not is_remote(str(settings.name), settings.experiment):
        return
    for name in starts:
        if reason := why_private(name):
            raise InputError(
                f"{name} {reason}, and this job would send its weights to a remote store, whose "
                "users could all read them. If their licence and their owner allow that, give "
                "--upload-weights. Otherwise use a store on this machine."
            )
