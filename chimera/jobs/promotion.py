"""Decide whether a result takes the alias `champion`."""

from collections.abc import Mapping
from contextlib import suppress

from chimera.config import Settings
from chimera.errors import ChimeraError
from chimera.jobs.pairs import paired
from chimera.jobs.result import Published
from chimera.metrics import scores
from chimera.tracking import registry

OPERATING_POINT = "operating_point"  # a version's tag
_OVERRIDE = "--promote overrides this"


def promote(published: Published, asked: bool | None) -> tuple[bool, str]:
    """Whether it does, and why."""
    client, version = published.run.client, published.version
    holder = registry.champion(client, version.name)
    if asked is not None:
        verdict = asked, "as asked"
    elif holder is None:
        verdict = True, "there was none before"
    elif holder.run_id == published.run.run_id:
        verdict = True, "it is the latest result of the champion's own job"
    elif published.settings.teacher and _over_budget(holder.tags, published.settings):
        verdict = True, "the old one is over this budget"
    elif OPERATING_POINT in holder.tags:
        verdict = False, f"the champion has an operating point, which this lacks; {_OVERRIDE}"
    elif holder.tags.get("val_data") == version.tags["val_data"]:
        new, old = (_rank(one.tags, published.truth.task.goal) for one in (version, holder))
        verdict = _verdict(new, old, "the validation data")
    else:
        verdict = _on_shared_rows(published, holder)
    if verdict[0]:
        registry.crown(client, version)
    return verdict


def _over_budget(tags: Mapping[str, str], settings: Settings) -> bool:
    mflops, params = float(tags["mflops"]), float(tags["params"])
    return mflops > (settings.max_mflops or mflops) or params > settings.max_params


def _rank(tags: Mapping[str, str], metric: str) -> tuple[float, ...]:
    """A result that had time to score only some rows ranks below one that scored more."""
    error = scores.shortfall(metric, float(tags.get(f"val_{metric}", 0)))
    return -float(tags["val_rows"]), error, float(tags["val_loss"])


def _verdict(new: tuple[float, ...], holder: tuple[float, ...], rows: str) -> tuple[bool, str]:
    if new < holder:
        return True, f"it beats the old one on {rows}"
    return False, f"the champion is as good on {rows}; {_OVERRIDE}"


def _on_shared_rows(published: Published, holder: registry.Version) -> tuple[bool, str]:
    """They must share most of the champion's validation images."""
    with suppress(ChimeraError):  # a champion that cannot be read must not cost the job its end
        old = Published.of_version(published.run.client, holder)
        pair, delta = paired(published, old, "val"), published.settings.huber_delta
        if 2 * len(pair.targets) > len(old.truth.val):
            new, theirs = (
                (
                    scores.error(task, said, pair.targets),
                    scores.loss(task, said, pair.targets, delta),
                )
                for task, said in zip(pair.tasks, pair.predictions, strict=True)
            )
            return _verdict(new, theirs, f"the {len(pair.targets):,} validation images of both")
    return False, f"the champion was scored on other validation data; {_OVERRIDE}"
