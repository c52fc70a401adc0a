"""The contests' table and plot."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

CUSHION, FLOOR = 0.01, 0.5
_OURS = ("gaggle", "default", "from-resnet18")
_SETTING = ["task", "seconds", "machine"]


def markdown(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n".replace("|  ", "| ") for line in lines)


def with_ratios(rows: pd.DataFrame) -> pd.DataFrame:
    """Each error over the rival's on the same machine: the fixed network, or else fine-tuning."""
    means = rows.pivot_table("error", _SETTING, "method").reindex(columns=["fixed", "fine-tuning"])
    rows = rows.join(means["fixed"].fillna(means["fine-tuning"]).rename("rival"), on=_SETTING)
    cushioned = ((rows.error + CUSHION) / (rows.rival + CUSHION)).clip(lower=FLOOR)
    return rows.assign(ratio=rows.error / rows.rival, cushioned=cushioned)


def errors(rows: pd.DataFrame) -> str:
    """A line for each method, with its mean test error on each task in per cent."""
    means = rows.pivot_table("error", "method", "task")
    lines = ([f"`{method}`", *(f"{100 * e:.2f}" for e in own)] for method, own in means.iterrows())
    return markdown(["Test error (%)", *(f"`{task}`" for task in means)], lines)


def _mean(values: pd.Series, digits: int) -> str:
    return f"{values.mean():.{digits}f}" if np.isfinite(values).all() else ""


def table(rows: pd.DataFrame) -> str:
    """A line for each task and method, with the mean of its runs."""

    def line(runs: pd.DataFrame) -> list[str]:
        task, seconds, machine, method = runs.iloc[0][[*_SETTING, "method"]]
        errors = 100 * runs.error
        spread = f" ({errors.min():.2f} to {errors.max():.2f})" * (len(runs) > 1)
        ratio, auc = _mean(runs.ratio, 2), _mean(runs.auc, 3)
        where = f"{machine}, {', '.join(runs.commit.unique())}"
        error = f"{errors.mean():.2f}{spread}"
        return [
            f"`{task}`",
            f"{seconds:g}",
            f"`{method}`",
            str(len(runs)),
            error,
            ratio,
            auc,
            where,
        ]

    header = ("Task", "Seconds", "Method", "Runs", "Test error (%)", "Ratio", "AUC")
    groups = with_ratios(rows).groupby([*_SETTING, "method"])
    return markdown((*header, "Machine, commit"), (line(runs) for _, runs in groups))


def summary(rows: pd.DataFrame) -> str:
    """Over several tasks. `CUSHION` is added to both errors, and no ratio is below `FLOOR`."""
    rows = with_ratios(rows)
    lines = []
    for method, runs in rows[(rows.method != "fixed") & rows.rival.notna()].groupby("method"):
        logs = np.log(runs.cushioned).groupby(runs.task).mean()
        figures = (f"{value:.2f}" for value in (np.exp(logs.mean()), runs.cushioned.max()))
        lines.append((f"`{method}`", len(logs), len(runs), *figures))
    return markdown(("Method", "Tasks", "Runs", "Geometric mean", "Worst run"), lines)


def plot(rows: pd.DataFrame, path: Path) -> None:
    """A panel for each task: a bar for each method's mean, and a dot for each seed."""
    panels = rows.groupby(["task", "seconds"])
    columns = min(len(panels), 4)
    lines = -(-len(panels) // columns)
    figure = Figure((3.2 * columns, 2.3 * lines), layout="constrained")
    for number, ((task, seconds), runs) in enumerate(panels, 1):
        axes = figure.add_subplot(lines, columns, number)
        means = 100 * runs.groupby("method").error.mean().sort_values(ascending=False)
        colours = ["tab:orange" if method in _OURS else "lightgrey" for method in means.index]
        axes.barh(means.index, means, color=colours)
        axes.plot(100 * runs.error, runs.method, "k.")
        axes.set(title=f"{task}, {seconds:g} s", xlabel="Test error (%)")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)
