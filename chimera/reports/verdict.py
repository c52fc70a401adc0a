"""The report's opening: how good the result is, how certain that is, and what would help most."""

import shlex
from collections.abc import Iterator

import numpy as np

from chimera.metrics.scores import shortfall
from chimera.reports.contents import Contents, Findings, Score
from chimera.reports.numbers import figure, interval, rounded
from chimera.reports.students import against_teacher
from chimera.reports.summary import Result

MEANINGS = {
    "accuracy": "accuracy (the share of images that it gets right)",
    "balanced_accuracy": "balanced accuracy (the mean of each class's share that it gets right)",
    "auc": "AUC (the chance that an image of a class ranks above one that is not; 0.5 is chance)",
    "average_precision": "average precision (the share of its findings that are right, averaged "
    "over thresholds and labels)",
    "mae": "mean absolute error (in the target's unit)",
    "loss": "loss (which is lower the more probability the truth gets)",
    "dice": "Dice (the overlap of its regions with the true ones, from 0 to 1)",
    "false_alarm_rate": "rate of false alarms (the share of good images that it calls anomalous)",
    "sensitivity": "sensitivity (the share of anomalous images that it finds)",
}
_LEADS = {-1: "clearly worse", 0: "which is within chance of the result", 1: "clearly better"}
_WORTH = 0.05  # of the errors
_SMALL = 200  # test images
_MOST_TARGETS, _LEAST_ROWS = 5, 9  # that are described, and that show where a model errs


def images_named(result: Result, rows: int) -> str:
    kind = "test" if result.comparison.split == "test" else "validation"
    return f"{rows:,} {kind} image{'s' * (rows != 1)}"


def opening(result: Result, findings: Findings) -> dict[str, str]:
    """The first two answers, by their questions."""
    return {
        "How good is it?": " ".join(_quality(result, findings)),
        "How certain is that?": _certainty(result, findings),
    }


def verdict(contents: Contents) -> dict[str, str]:
    """Answers by their questions."""
    result, findings = contents.result, contents.findings
    assert findings
    answers = opening(result, findings) | {
        "What does it predict?": " ".join(_targets(contents)),
        "What does it flag?": _alarms(contents),
        "Against what?": " ".join(_rivals(result, findings)),
        "Against its teacher?": against_teacher(result) if result.teacher else "",
        "What would help most?": next(_advice(contents, findings)),
    }
    return {question: answer for question, answer in answers.items() if answer}


def _pooled(result: Result) -> Score | None:
    pooled, metric = result.repeats.pooled if result.repeats else {}, result.comparison.metric
    if metric not in pooled:
        return None
    ends = (pooled.get(f"{metric}_{end}") for end in ("low", "high"))
    return Score(pooled[metric], int(pooled["rows"]), *ends)


def _quality(result: Result, findings: Findings) -> Iterator[str]:
    metric, score, other = result.comparison.metric, findings.score, findings.out_of_fold
    tested, value = result.comparison.split == "test", figure(metric, score.value, score.width)
    if pooled := _pooled(result):
        assert result.repeats
        yield (
            f"Over {len(result.repeats.run_ids)} repeats, on {pooled.rows:,} test images in all, "
            f"the job's {MEANINGS[metric]} is {figure(metric, pooled.value, pooled.width)}."
        )
        yield f"This model has {value} on its own {images_named(result, score.rows)}" + (
            "." if tested else ", and then trained on all images."
        )
        return
    role = "nothing was trained or chosen on" if tested else "chose it and so flatter it"
    yield f"On {images_named(result, score.rows)}, which {role}, its {MEANINGS[metric]} is {value}."
    if other and score.rows < min(_SMALL, other.rows):
        ends = (
            f" ({interval(metric, other.low, other.high)})"
            if other.low is not None and other.high is not None
            else ""
        )
        subject = "it has" if findings.all_out_of_fold else "the job's cross-validated models have"
        yield (
            f"That is few images. Out of fold, on the {other.rows:,} labelled images that chose "
            f"it, {subject} {figure(metric, other.value, other.width)}{ends}."
        )


def _certainty(result: Result, findings: Findings) -> str:
    score = _pooled(result) or findings.score
    if score.low is None or score.high is None:
        return "There is no interval for it. Score it on new images with “chimera evaluate”."
    ends = interval(result.comparison.metric, score.low, score.high)
    return (
        f"On more images of the same kind, expect {ends} (a 95% interval). Another site or device "
        "needs its own test."
    )


def _targets(contents: Contents) -> Iterator[str]:
    """For numbers: each one's range, and the third of it in which the errors are largest."""
    names = contents.task.names if contents.task.kind == "regression" else ()
    for at, name in enumerate(names[:_MOST_TARGETS]):
        truth = contents.targets[:, at]
        errors, title = (
            contents.predictions[:, at] - truth,
            f"Target {name}" if name.isdigit() else f"“{name}”",
        )
        yield f"{title} runs from {_span(truth)} in these images."
        if len(truth) >= _LEAST_ROWS:
            rows = max(np.array_split(truth.argsort(), 3), key=lambda r: np.abs(errors[r]).mean())
            size, bias = np.abs(errors[rows]).mean(), errors[rows].mean()
            side = f", mostly too {'high' if bias > 0 else 'low'}" * bool(2 * abs(bias) > size)
            yield f"It errs most from {_span(truth[rows])}, by {rounded(size, 2)} on average{side}."
    if names[_MOST_TARGETS:]:
        yield f"There are {len(names) - _MOST_TARGETS} more targets."


def _span(values: np.ndarray) -> str:
    return f"{rounded(values.min())} to {rounded(values.max())}"


def _alarms(contents: Contents) -> str:
    task = contents.task
    if not task.finds_anomalies:
        return ""
    flagged, flags = task.target.decide(contents.predictions)[:, 0], contents.targets[:, 0]
    counts = [
        f"{flagged[flags == kind].sum():,} of the {np.sum(flags == kind):,} {word} images"
        for kind, word in ((1, "anomalous"), (0, "good"))
        if (flags == kind).any()
    ]
    return f"From a score of {rounded(task.thresholds[0] or 0, 3)}: {', and '.join(counts)}."


def _rivals(result: Result, findings: Findings) -> Iterator[str]:
    metric, score = result.comparison.metric, findings.score
    if findings.rivals:
        own = figure(metric, score.value, score.width)
        images = f"{'its own' if result.repeats else 'the same'} {images_named(result, score.rows)}"
        yield f"On {images}, the result has {own}."
    for rival in findings.rivals:
        yield f"{rival.name} has {figure(metric, rival.value, score.width)}, {_LEADS[rival.lead]}."


def _advice(contents: Contents, findings: Findings) -> Iterator[str]:
    """The most pressing first. Each piece needs evidence that the earlier ones would spoil."""
    result, name = contents.result, shlex.quote(contents.result.name)
    if result.short_of_time:
        yield "More time. The job was cut short, so any other advice would be a guess."
    if not findings.learnt:
        yield (
            "It is not clearly better than a guess. Check that the labels belong to these images, "
            "and that one can see them at this size. If so, it needs more labelled images."
        )
    if result.comparison.shortcuts:
        yield "Remove the shortcut that the warning below names, since the score may rest on it."
    if findings.contradicted:
        yield (
            "Check the labels: the model firmly contradicts {:,} of {:,}. ".format(
                *findings.contradicted
            )
            + f"“chimera review {name}” shows them."
        )
    if contents.metric == "false_alarm_rate":
        yield "A few anomalous images, since nothing yet shows that it finds any."
    scores = filter(None, (_pooled(result) or findings.score, findings.out_of_fold))
    if not any(shortfall(contents.metric, score.value) > 0 for score in scores):
        yield "A harder test, on images from another day, site or device. It has no errors here."
    if result.teacher:
        yield "A larger --max-mflops, a longer --time-limit, or --unlabelled images."
    if contents.task.finds_anomalies:
        yield "More good images that are like its false alarms, or anomalous ones to judge by."
    if len(errors := [error for _, error in findings.by_size]) > 1:
        if (gain := 1 - errors[-1] / (errors[-2] or 1)) >= _WORTH:
            yield (
                f"More labelled images: their last doubling removed {gain:.0%} of the errors. "
                f"“chimera suggest {name} FOLDER” picks those that are most worth labelling."
            )
        yield "More time, or a backbone from your field (--from). More labels have stopped paying."
    yield "More labelled images, or a longer --time-limit. This job cannot tell which."
