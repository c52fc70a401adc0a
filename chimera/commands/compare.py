"""`compare`: two models on the rows that neither trained on."""

from typing import Any

from chimera.data.dataset import Split
from chimera.errors import InputError
from chimera.metrics import scores
from chimera.metrics.intervals import difference
from chimera.results.pairs import paired
from chimera.results.published import COSTS, Published


def compare(first: str, second: str) -> dict[str, Any]:
    """The difference is the second's metric less the first's."""
    sides = [Published.named(model, "compare") for model in (first, second)]
    split: Split = "test"
    pair, notes = paired(sides[0], sides[1], split), []
    if not len(pair.targets):  # a member that has fitted these rows predicts them out of fold
        pair, split = paired(sides[0], sides[1], "val"), "val"
        notes.append("They share no test scores. These rows chose them, and so flatter both.")
    if not (rows := len(pair.targets)):
        raise InputError(
            "There is no image that both models held out. Train them under one name, which keeps "
            "the split, or score each on new images with `chimera evaluate`."
        )
    predicted, targets = pair.predictions, pair.targets
    metrics = [
        scores.metrics(task, values, targets, side.settings.huber_delta)
        for task, values, side in zip(pair.tasks, predicted, sides, strict=True)
    ]
    task = pair.tasks[0]
    usable = [name for name in task.target.headline if name in metrics[0]]
    if not usable:
        raise InputError(f"The {rows} images that both held out have no label to find.")
    metric = task.goal if task.goal in usable else usable[0]
    gap, low, high = difference(metric, pair.tasks, predicted, targets, pair.groups)
    if sides[0].truth.digest != sides[1].truth.digest:
        notes.append("Their data differs. Both are scored by the labels of the later job.")
    models = [
        {"model_uri": side.uri, "metrics": figures, "members": len(side.members.candidates)}
        | {key: float(side.version.tags[key]) for key in COSTS}
        for side, figures in zip(sides, metrics, strict=True)
    ]
    second_wins = scores.shortfall(metric, low) < scores.shortfall(metric, 0)
    return dict(zip("ab", models, strict=True)) | {
        "split": split,
        "rows": rows,
        "metric": metric,
        "difference": gap,
        "difference_low": low,
        "difference_high": high,
        "better": None if low <= 0 <= high else sides[second_wins].uri,
        "notes": notes,
    }
