"""How a fast search divides its time."""

import math
from dataclasses import dataclass

from chimera.config import Settings
from chimera.core.speed import Speed
from chimera.metrics.scores import chance_factor
from chimera.runtime.task import Task
from chimera.spaces.designs import reference

LEAST_STARTS = 7


@dataclass(frozen=True)
class Plan:
    """How one search spends its time."""

    reserve: float  # the time that belongs to later searches
    seconds: float
    final_seconds: float
    trial_seconds: float
    trial_images: float  # a start is as large as it can be while it sees this many in a trial
    starts: int
    population: int
    epoch_seconds: float  # for the smallest network
    glimpse: bool  # a trial covers less than an epoch
    learnt_loss: float  # well below that of a blind guess
    # Brief trials flatter shallow networks, and those of under an epoch most of all. To win, a
    # loss must be below these shares of its rival's.
    child_margin: float  # against the child's control
    design_margin: float  # against the first design's line
    chance: float  # a loss this many times another may be bad luck

    @property
    def final_epochs(self) -> float:
        """What the last stage can give the smallest network."""
        return self.final_seconds / self.epoch_seconds


def plan(
    task: Task, rows: int, val_rows: int, speed: Speed, settings: Settings, searches_left: int
) -> Plan:
    """The more often the time lets a network see the data, the more of it the search gets.

    With few validation rows it gets little, since it would mostly find the luckiest network.
    """
    yardstick = reference(task, settings)
    per_second = speed.images(yardstick, 60) / 60
    if speed.left is None:
        total = 4 * settings.max_epochs * rows / per_second
    else:
        total = max(speed.left, 0.1) / searches_left
    epochs = total * per_second / rows
    searching = total * min(max(min((epochs - 12) / 220, val_rows / 450), 0.07), 0.45)
    trials = max(4, min(3.6 * math.sqrt(searching), searching * per_second / (rows / 8)))
    seconds = max(searching / trials - speed.per_job, searching / trials / 2)
    # While each trial still meets new images, slots differ more by their turns than by merit.
    glimpse = seconds * per_second < rows
    slots = 1 if glimpse else min(max(round(math.sqrt(trials) / 2), 2), 8)
    population = settings.population or speed.workers * math.ceil(slots / speed.workers)
    trials *= speed.workers
    starts = max(round(1.7 * math.sqrt(trials)), LEAST_STARTS)
    starts = speed.workers * math.ceil(starts / speed.workers)
    blind_huber = min(0.8 * settings.huber_delta, 0.5)
    return Plan(
        reserve=total * (searches_left - 1),
        seconds=total,
        final_seconds=total - searching,
        trial_seconds=seconds,
        trial_images=min(seconds * per_second, 70 * (seconds * per_second) ** 0.5),
        starts=max(population, min(starts, round(trials) - 1)),
        population=population,
        child_margin=0.9 if glimpse else 0.98,
        design_margin=0.75 if glimpse else 0.9,
        chance=chance_factor(val_rows),
        epoch_seconds=rows / per_second,
        glimpse=glimpse,
        learnt_loss=0.7 * (math.log(len(task.names)) if task.classifies else blind_huber),
    )
