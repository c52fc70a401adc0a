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
from chimera.reports.tables import score


@contextmanager
def progress_display(
    elapsed: Callable[[], float], limit: float | None, done: int, expected: int, metric: str
) -> Iterator[Callable[[Trial, dict[str, float]], None]]:
    """Gives the function to call with each trial. With no limit, the time left is an estimate."""
    quiet = not logging.getLogger(__name__).isEnabledFor(logging.INFO)
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, quiet=quiet)
    estimate = limit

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
        split = "cv" if "cv_loss" in metrics else "val"
        loss = metrics.get("cv_loss", trial.val_loss)
        outcome = trial.failure or f"{split} {score(metrics, split, metric)}, loss {loss:#.4g}"
        new = () if trial.task.parent else trial.task.genome.backbones
        name = " ".join((trial.task.key, *trial.task.mutations, *(b.architecture for b in new)))
        console.print(f"{done:3d} {name:<40} {outcome} ({time_left()})", soft_wrap=True)

    display = Live(console=console, get_renderable=bar, refresh_per_second=1, transient=True)
    with display if console.is_terminal else nullcontext():
        yield on_trial
