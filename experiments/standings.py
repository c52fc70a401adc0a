"""The benchmark's table and plot."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

CUSHION, FLOOR = 0.01, 0.5
_OURS = ("gaggle", "default", "from-resnet18")


def _error(line: dict) -> float:
    """The error rate, or the MAE as a share of the test targets' standard deviation."""
    metrics = line["result"]["metrics"]
    if "test_accuracy" in metrics:
        return 1 - metrics["test_accuracy"]
    return metrics["test_mae"] / line["target_spread"]


def read_results(record: Path) -> pd.DataFrame:
    """One row for each contest, with its error and that error relative to the rival's.

    The rival is the fixed network, or plain fine-tuning where that network did not run.
    """
    lines = [json.loads(line) for line in record.read_text().splitlines()]
    rows = pd.DataFrame(
        [
            line["contest"]
            | {"error": _error(line), "gpu_busy": line.get("gpu_busy")}
            | {"auc": line["result"]["metrics"].get("test_auc", np.nan)}
            for line in lines
        ]
    )
    means = rows.pivot_table("error", ["task", "seconds"], "method")
    rivals = means.reindex(columns=["fixed", "fine-tuning"])
    fixed = rivals["fixed"].fillna(rivals["fine-tuning"])
    rows = rows.join(fixed, on=["task", "seconds"])
    cushioned = ((rows.error + CUSHION) / (rows.fixed + CUSHION)).clip(lower=FLOOR)
    return rows.assign(ratio=rows.error / rows.fixed, cushioned=cushioned)


def table(rows: pd.DataFrame, generated: list[str]) -> str:
    lines = [
        "| Task | Seconds | Method | Seeds | Test error (%) | Range | Ratio to rival | AUC |",
        "| --- | --- | --- | --- | --- | --- | --- | --- |",
    ]
    for (task, seconds, method), runs in rows.groupby(["task", "seconds", "method"]):
        errors, seeds = 100 * runs.error, ", ".join(map(str, sorted(runs.seed)))
        spread = f"{errors.min():.2f} to {errors.max():.2f}" if len(runs) > 1 else ""
        ratio = "" if runs.ratio.isna().any() else f"{runs.ratio.mean():.2f}"
        auc = "" if runs.auc.isna().any() else f"{runs.auc.mean():.3f}"
        cells = (task, f"{seconds:g}", method, seeds, f"{errors.mean():.2f}", spread, ratio, auc)
        lines.append(f"| {' | '.join(cells)} |")
    rivals = rows[rows.task.isin(generated) & (rows.method != "fixed") & rows.fixed.notna()]
    if len(rivals):
        lines += [
            "",
            f"Generated tasks, with {CUSHION} added to both errors and no ratio below {FLOOR}:",
            "",
            "| Seconds | Method | Tasks | Geometric mean | Worst task |",
            "| --- | --- | --- | --- | --- |",
        ]
    for (seconds, method), runs in rivals.groupby(["seconds", "method"]):
        logs = np.log(runs.cushioned).groupby(runs.task).mean()
        mean, worst = np.exp(logs.mean()), np.exp(logs.max())
        lines.append(f"| {seconds:g} | {method} | {len(logs)} | {mean:.2f} | {worst:.2f} |")
    for run in rows[rows.gpu_busy.notna()].itertuples():
        lines.append(f"\nThe GPU was busy for {run.gpu_busy:.0%} of {run.method} on {run.task}.")
    return "\n".join(lines) + "\n"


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
