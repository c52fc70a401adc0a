"""The tables of the suite of small tasks."""

import numpy as np
import pandas as pd

from experiments.standings import CUSHION, markdown

_RIVAL = "vote-equal-time"
_SETTING = ["images", "method", "seconds"]
# Trained networks are nearly perfect on the first, which would swamp a mean.
_APART = ["spoken_digits", "pcb_multilabel"]


def by_task(rows: pd.DataFrame) -> str:
    """A line for each setting: the mean error on each task, and the ratio to the vote's."""
    errors = rows.pivot_table("error", _SETTING, "task")[rows.task.unique()]
    worse = rows.assign(worse=rows.behind_low > 0).pivot_table("worse", _SETTING, "task", "max")
    lines = []
    for (images, method, seconds), own in errors.iterrows():
        ratios = own * np.nan
        if (images, _RIVAL, seconds) in errors.index and method != _RIVAL:
            ratios = (own + CUSHION) / (errors.loc[images, _RIVAL, seconds] + CUSHION)
        ratios, marks = ratios.drop(_APART, errors="ignore"), worse.loc[images, method, seconds]
        mean = f"{np.exp(np.log(ratios).mean()):.2f}" if ratios.notna().all() else ""
        cells = [
            "" if np.isnan(error) else f"{error:.3f}{'†' * bool(marks[task])}"
            for task, error in own.items()
        ]
        lines.append([images or "all", f"`{method}`", seconds or "", *cells, mean])
    return markdown(["Images", "Method", "Seconds", *(f"`{t}`" for t in errors), "Ratio"], lines)


def costs(rows: pd.DataFrame) -> str:
    """The range of each of Chimera's costs, over the tasks."""
    columns = {
        "used_seconds": ("Seconds used", 0),
        "candidates": ("Candidates", 0),
        "peak_gb": ("Peak memory (GB)", 1),
        "store_mb": ("Store (MB)", 0),
        "answer_seconds": ("Seconds for one image", 2),
    }
    columns = {name: column for name, column in columns.items() if rows[name].notna().any()}
    lines = [
        [
            images or "all",
            seconds,
            len(runs),
            *(f"{runs[k].min():.{n}f} to {runs[k].max():.{n}f}" for k, (_, n) in columns.items()),
            f"{', '.join(runs.machine.unique())}, {', '.join(runs.commit.astype(str).unique())}",
        ]
        for (images, seconds), runs in rows[rows.method == "chimera"].groupby(["images", "seconds"])
    ]
    names = (name for name, _ in columns.values())
    return markdown(["Images", "Limit (s)", "Runs", *names, "Machine, commit"], lines)
