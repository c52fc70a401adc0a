"""Progress on standard error: a line for each candidate, and a bar in a terminal."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from chimera.core.trials import Trial
from chimera.metrics.scores import shortfall
from chimera.reports.descriptions import describe
from chimera.reports.numbers import figure
from chimera.reports.tables import METRIC_NAMES


@contextmanager
def progress_display(
    elapsed: Callable[[], float], limit: float | None, done: int, expected: int, metric: str
) -> Iterator[Callable[[Trial, dict[str, float]], None]]:
    """Show progress.

    Gives the function to call with each trial. With no limit, the time left is an estimate.
    """
    quiet = not logging.getLogger(__name__).isEnabledFor(logging.INFO)
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, quiet=quiet)
    estimate, scores = limit, list[float]()

    def time_left() -> str:
        if estimate is None:
            return "time left not known yet"
        left = timedelta(seconds=max(0, round(estimate - elapsed())))
        return f"{left} left" if limit else f"about {left} left"

    def bar() -> Table:
        line = Table.grid(padding=(0, 1))
        progress = ProgressBar(estimate, elapsed(), width=30)
        line.add_row(progress, f"{done} candidates, {time_left()}")
        return line

    def on_trial(trial: Trial, metrics: dict[str, float]) -> None:
        nonlocal done, estimate
        done += 1
        estimate = limit or elapsed() * max(expected / done, 1)
        name = describe(trial.task) + f" ({', '.join(trial.task.mutations)})" * bool(
            trial.task.mutations
        )
        outcome = f"failed: {trial.failure}"
        if trial.ok:
            value = metrics.get(f"cv_{metric}", metrics.get(f"val_{metric}"))
            scores.extend([] if value is None else [value])
            best = min(scores, key=lambda score: shortfall(metric, score), default=None)
            outcome = f"{METRIC_NAMES[metric]} {figure(metric, value)}, best {figure(metric, best)}"
            outcome = outcome if scores else "fitted"
        console.print(f"{done:3d} {name:<44} {outcome} ({time_left()})", soft_wrap=True)

    display = Live(console=console, get_renderable=bar, refresh_per_second=1, transient=True)
    with display if console.is_terminal else nullcontext():
        yield on_trial
