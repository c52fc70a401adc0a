"""The figures of a result's predictions against the truth."""

import textwrap
from collections.abc import Iterable, Iterator

import numpy as np
from matplotlib.axes import Axes

from chimera.reports.contents import Contents
from chimera.reports.tables import METRIC_NAMES
from chimera.runtime.targets.anomalies import ANOMALOUS, NORMAL
from chimera.runtime.targets.counted import sweep
from chimera.runtime.votes import Array

_MOST_CLASSES, _MOST_POINTS, _MOST_CURVES = 25, 2000, 10


def _wrapped(names: Iterable[str]) -> list[str]:
    return [textwrap.fill(name, 24) for name in names]


def confusion_matrix(axes: Axes, contents: Contents) -> None:
    """Draw the confusion matrix, of the classes with the most mistakes if there are many."""
    names = contents.task.names
    decided = contents.task.target.decide(contents.predictions)
    truth = contents.targets
    mistakes = np.bincount(
        np.stack([truth, decided])[:, decided != truth].ravel(), minlength=len(names)
    )
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    counts = (truth == shown[:, None]).astype(float) @ (decided[:, None] == shown)
    shares = counts / np.maximum(np.bincount(truth, minlength=len(names))[shown, None], 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in zip(*counts.nonzero(), strict=True):
        colour, size = "white" if shares[row, column] > 0.5 else "black", 8 - len(shown) / 9
        axes.text(
            column, row, f"{counts[row, column]:.0f}", c=colour, size=size, ha="center", va="center"
        )
    labels = _wrapped(names[at] for at in shown)
    slanted, figure = sum(map(len, labels)) > 45, axes.get_figure(root=True)
    assert figure
    lines = len(labels) * (1 + max(label.count("\n") for label in labels))
    figure.set_size_inches(np.maximum(figure.get_size_inches(), 2.5 + 0.2 * lines))
    axes.set_xticks(
        range(len(shown)), labels, rotation=45 * slanted, ha="right" if slanted else "center"
    )
    axes.set_yticks(range(len(shown)), labels)
    axes.set(
        xlabel="Predicted" + "; the most confused classes" * (len(shown) < len(names)),
        ylabel="True",
    )


def residuals(axes: Axes, contents: Contents) -> None:
    targets, errors = contents.targets, contents.predictions - contents.targets
    for at, name in enumerate(contents.task.names[:10]):
        axes.plot(
            targets[:_MOST_POINTS, at],
            errors[:_MOST_POINTS, at],
            ".",
            alpha=0.6,
            label=_wrapped([name])[0],
        )
    axes.axhline(0, color="#555", linewidth=0.8)
    if tolerance := contents.task.tolerance:
        axes.axhspan(-tolerance, tolerance, color="#e8f0e4", zorder=0, label="tolerance")
    axes.set(xlabel="True value", ylabel="Predicted minus true")
    if tolerance or contents.task.names[1:]:
        axes.legend()


def anomaly_scores(axes: Axes, contents: Contents) -> None:
    scores, flags = contents.predictions[:, 0], contents.targets[:, 0]
    bins = np.histogram_bin_edges(np.r_[scores, contents.task.thresholds], 30)
    for kind, name in enumerate((NORMAL, ANOMALOUS)):
        axes.hist(scores[flags == kind], bins.tolist(), alpha=0.65, label=name)
    axes.axvline(contents.task.thresholds[0] or 0, color="#555", linestyle="--", label="threshold")
    axes.set(xlabel="Anomaly score", ylabel="Images")
    axes.legend()


def label_scores(axes: Axes, contents: Contents) -> None:
    """Draw each label's score, of the worst labels if there are many."""
    by_label = contents.result.comparison.entries["result"].labels
    names = sorted(by_label, key=lambda name: by_label[name].get("f1", 1))[:_MOST_CLASSES]
    for metric, marker in zip(("average_precision", "auc", "f1"), "osx", strict=True):
        values = [by_label[name].get(metric, np.nan) for name in names]
        axes.plot(values, range(len(names)), marker, label=METRIC_NAMES[metric])
    axes.set_yticks(range(len(names)), _wrapped(names))
    axes.set(xlim=(0, 1.02))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _sweeps(contents: Contents) -> Iterator[tuple[str, Array, Array]]:
    """For the first names, the right and the wrong findings as the threshold falls."""
    names, targets = contents.task.names, contents.targets
    probabilities = contents.task.target.probabilities(contents.predictions)
    for at in range(min(len(names), _MOST_CURVES)):
        flags = targets == at if contents.task.classifies else targets[:, at]
        known = np.isfinite(flags)
        if 0 < flags[known].sum() < known.sum():
            _, right, flagged = sweep(probabilities[known, at], flags[known])
            yield _wrapped([names[at]])[0], right, flagged - right


def _with_legend(axes: Axes, names: list[str], x: str, y: str) -> None:
    """Given its names, a legend also shows those that start with an underscore."""
    axes.set(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.legend(axes.get_lines(), names, loc="upper left", bbox_to_anchor=(1, 1))


def roc(axes: Axes, contents: Contents) -> None:
    for _, right, wrong in (sweeps := list(_sweeps(contents))):
        axes.plot(np.r_[0, wrong / wrong[-1]], np.r_[0, right / right[-1]], lw=1)
    _with_legend(axes, [name for name, *_ in sweeps], "1 - specificity", "Sensitivity")


def precision_recall(axes: Axes, contents: Contents) -> None:
    for _, right, wrong in (sweeps := list(_sweeps(contents))):
        axes.step(np.r_[0, right / right[-1]], np.r_[1, right / (right + wrong)], lw=1)
    _with_legend(axes, [name for name, *_ in sweeps], "Recall", "Precision")
