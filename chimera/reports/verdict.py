"""The report's opening: how good the result is, how certain that is, and what would help most."""

from collections.abc import Iterator

from chimera.metrics.scores import shortfall
from chimera.reports.contents import Contents
from chimera.reports.students import against_teacher
from chimera.reports.tables import figure

MEANINGS = {
    "accuracy": "accuracy (the share of images that it gets right)",
    "balanced_accuracy": "balanced accuracy (the mean of each class's share that it gets right)",
    "auc": "AUC (the chance that an image of a class ranks above one that is not; 0.5 is chance)",
    "average_precision": "average precision (the share of its findings that are right, averaged "
    "over thresholds and labels)",
    "mae": "mean absolute error (in the target's unit)",
    "loss": "loss (which is lower the more probability the truth gets)",
}
_WORTH = 0.05  # of the errors, or of the labels


def verdict(contents: Contents) -> dict[str, str]:
    """Answers by their questions."""
    return {
        "How good is it?": _quality(contents),
        "How certain is that?": _certainty(contents),
        "Against what?": " ".join(_rivals(contents)),
        "What would help most?": next(_advice(contents)),
    }


def _value(contents: Contents, entry: str) -> float:
    return contents.result.comparison.entries[entry].metrics[contents.metric]


def _quality(contents: Contents) -> str:
    metric, repeats, rows = contents.metric, contents.result.repeats, len(contents.targets)
    score_text = f"its {MEANINGS[metric]} is {figure(metric, _value(contents, 'result'))}."
    if contents.result.comparison.split == "test":
        return f"On {rows:,} test images, which nothing was trained or chosen on, {score_text}"
    sentence = f"On {rows:,} validation images, which chose it and so flatter it, {score_text}"
    if not repeats or metric not in repeats.pooled:
        return sentence
    pooled = figure(metric, repeats.pooled[metric])
    return (
        f"It trained on all rows. The same job had {pooled} on images that it held out. {sentence}"
    )


def _certainty(contents: Contents) -> str:
    metric, result = contents.metric, contents.result
    pooled = result.repeats.pooled if result.repeats else {}
    ends = [
        pooled.get(key, result.metrics.get(f"test_{key}"))
        for key in (f"{metric}_low", f"{metric}_high")
    ]
    if None in ends:
        return "There is no interval for it. Score it on new images with “chimera evaluate”."
    low, high = (figure(metric, end) for end in ends)
    source = f", from the {pooled['rows']:,.0f} test images of all repeats" if pooled else ""
    return (
        f"On more images of the same kind, expect {low} to {high} (a 95% interval{source}). "
        "Another site or device needs its own test."
    )


def _rivals(contents: Contents) -> Iterator[str]:
    if contents.result.teacher:
        yield against_teacher(contents.result)
    metric, result = contents.metric, contents.result
    guess, blind = contents.task.target.guess_name, figure(metric, _value(contents, "guess"))
    yield f"{guess.capitalize()}, which ignores the image, has {blind}."
    key, networks = f"val_{metric}", contents.candidates.values()
    plain = next((c for c in networks if c.genome.layers and key in c.metrics), None)
    if plain and plain not in contents.members and key in result.metrics:
        yield (
            f"One plain network, the first that the job tried (v{plain.version}), has "
            f"{figure(metric, plain.metrics[key])} on validation images, where the result has "
            f"{figure(metric, result.metrics[key])}."
        )
    if "best_member" not in result.comparison.entries:
        yield "The result is one network."
        return
    alone = _value(contents, "best_member")
    count = len(contents.members)
    yield f"The best of its {count} members, the networks that vote, has {figure(metric, alone)}."
    scores = [m.metrics.get(f"{result.comparison.split}_{metric}", alone) for m in contents.members]
    if min(shortfall(metric, s) for s in (alone, *scores)) < shortfall(
        metric, _value(contents, "result")
    ):
        yield (
            "The result trails one of its members here. The vote was chosen for its probabilities, "
            "and never by the test images. Among several members one is often ahead by luck, and "
            "to pick it by this score would make the score too good."
        )


def _advice(contents: Contents) -> Iterator[str]:
    """The most pressing first."""
    metric, name = contents.metric, contents.result.name
    if contents.result.short_of_time:
        yield "More time: the job could not try what it usually does."
    if contents.result.comparison.shortcuts:
        yield "Remove the shortcut that the warning below names, since the score may rest on it."
    if shortfall(metric, _value(contents, "result")) >= shortfall(
        metric, _value(contents, "guess")
    ):
        yield "Check that the labels belong to these images: nothing has been learnt."
    if contents.contradicted >= _WORTH:
        yield (
            f"Check the labels: the model is sure that {contents.contradicted:.0%} are wrong. "
            f"“chimera audit {name}” lists them."
        )
    if len(errors := [error for _, error in contents.by_size]) > 1:
        if (gain := 1 - errors[-1] / (errors[-2] or 1)) >= _WORTH:
            yield f"More labelled images: their last doubling removed {gain:.0%} of the errors."
        yield "More time, or a backbone from your field (--from). More labels have stopped paying."
    yield "More labelled images, or a longer --time-limit. This job cannot tell which."
