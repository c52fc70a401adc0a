"""The fast recipe: screen diverse starts, let the colony improve the best, then train them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from chimera.algorithms.finals import Finals, worth_adopting
from chimera.algorithms.jobs import Budget, Evaluate, Job, Sample, Trial, best_first, rng_for
from chimera.algorithms.pace import Clock, Pace
from chimera.algorithms.screening import Screen
from chimera.algorithms.search import Colony, search
from chimera.algorithms.starts import designs, reference, sized
from chimera.config import Settings
from chimera.runtime.genome import Genome
from chimera.runtime.task import Task

_UNTIMED_ITERATIONS = 2
_EPOCHS_EACH, _LEAST_IMAGES = 32, 40_000  # what a finalist needs before there is another


@dataclass(frozen=True)
class Plan:
    """How one search spends its time."""

    reserve: float  # the time that belongs to later searches
    final_seconds: float
    trial_seconds: float
    trial_images: float  # a start is as large as it can be while it sees this many in a trial
    starts: int
    population: int
    final_epochs: float  # what the last stage can give the smallest network
    # Brief trials flatter shallow networks, and those of under half an epoch most of all. To win, a
    # loss must be below these shares of its rival's.
    child_margin: float  # against the child's control
    design_margin: float  # against the first design's line


def plan(task: Task, rows: int, pace: Pace, settings: Settings, searches_left: int) -> Plan:
    """The more often the time lets a network see the data, the more of it the search gets."""
    yardstick = reference(task, settings)
    per_second = pace.images(yardstick, 60) / 60
    if pace.left is None:
        total = 4 * settings.max_epochs * rows / per_second
    else:
        total = max(pace.left, 0.1) / searches_left
    epochs = total * per_second / rows
    searching = total * min(max((epochs - 12) / 220, 0.07), 0.45)
    trials = max(4, min(3.6 * math.sqrt(searching), searching * per_second / (rows / 8)))
    seconds = max(searching / trials - pace.per_job, searching / trials / 2)
    # While each trial still meets new images, slots differ more by their turns than by merit.
    glimpse = seconds * per_second < rows / 2
    population = settings.population or (
        1 if glimpse else min(max(round(math.sqrt(trials) / 2), 2), 8)
    )
    return Plan(
        reserve=total * (searches_left - 1),
        final_seconds=total - searching,
        trial_seconds=seconds,
        trial_images=min(seconds * per_second, 70 * (seconds * per_second) ** 0.5),
        starts=max(population, min(max(round(1.7 * math.sqrt(trials)), 7), round(trials) - 1)),
        population=population,
        child_margin=0.9 if glimpse else 0.98,
        design_margin=0.75 if glimpse else 0.9,
        final_epochs=(total - searching) * per_second / rows,
    )


def fast_search(
    evaluate: Evaluate,
    clock: Clock,
    task: Task,
    scored_rows: int,
    sample: Sample,
    settings: Settings,
    key: str,
    searches_left: int = 1,
) -> Iterator[Colony]:
    """Like `search`. In the last colony, the finalists are the population."""
    pace = clock(f"{key}/plan")
    budget = plan(task, len(sample.rows), pace, settings, searches_left)
    subset = max(800, round(budget.trial_images / 8))
    if scored_rows <= 1.5 * subset:  # so few that every trial can be scored on all
        subset = 2 * scored_rows
    reserve = budget.reserve + budget.final_seconds
    screen = Screen(
        evaluate,
        clock,
        settings,
        sample,
        budget.trial_seconds,
        subset,
        reserve,
        budget.child_margin,
    )
    genomes = starting_genomes(task, pace, budget, settings, key)
    for colony in explore(screen, genomes, budget, pace, sample, settings, key):
        yield colony
    survivors = _ranked(colony.networks or list(screen.trials.values()), screen, budget, key)
    if survivors:
        finals = Finals(evaluate, clock, settings, sample, scored_rows, budget.reserve)
        # With nothing to augment, a long training only overfits, and more members are worth more.
        epochs = _EPOCHS_EACH / (1 if survivors[0].job.genome.augment else 2)
        count = int(budget.final_epochs / max(epochs, _LEAST_IMAGES / len(sample.rows)))
        count = min(max(count, settings.min_members), settings.members)
        if subset < 2 * scored_rows:  # selection can then fall back on the leader as it is
            leader = survivors[0].job
            rescore = Job(f"{key}/leader", leader.genome, sample, leader.key, budget=Budget(0, 2))
            survivors[0] = (best_first(evaluate([rescore])) or survivors)[0]
        trained: list[Trial] = []
        for trial in finals.run(survivors, count, key):
            trained.append(trial)
            yield Colony(tuple(trained), tuple(survivors), colony.accepted)


def starting_genomes(
    task: Task, pace: Pace, budget: Plan, settings: Settings, key: str
) -> Iterator[Genome]:
    """An endless supply, the listed designs first."""

    def affordable(genome: Genome) -> bool:
        return pace.images(genome, budget.trial_seconds) >= budget.trial_images

    for design in designs(rng_for(settings.seed, f"{key}/designs")):
        if genome := sized(design, task, settings, affordable):
            yield genome


def explore(
    screen: Screen,
    genomes: Iterator[Genome],
    budget: Plan,
    pace: Pace,
    sample: Sample,
    settings: Settings,
    key: str,
) -> Iterator[Colony]:
    """Try each start once. The best found the colony, which runs until its time is up."""
    distinct = dict.fromkeys(itertools.islice(genomes, budget.starts))
    screened = screen([Job(f"{key}/design{n + 1}", g, sample) for n, g in enumerate(distinct)])
    founders = _ranked(screened, screen, budget, key)
    epochs = budget.trial_images / len(sample.rows) * 4  # a slot gets about four trials

    def start(name: str, slot: int) -> Job:
        if not founders:
            return Job(name, next(genomes), sample)
        founder = founders.pop(0).job
        # Every other slot adopts nothing, in case the label depends on what has yet to be learnt.
        adopt = () if slot % 2 else worth_adopting(founder.genome, epochs, settings)
        return replace(founder, key=name, parent=founder.key, adopt=adopt)

    iterations = settings.iterations
    if iterations is None:  # the clock ends a timed search long before this
        iterations = _UNTIMED_ITERATIONS if pace.left is None else 10 * budget.starts
    counts = {"population": budget.population, "iterations": iterations}
    for colony in search(screen, start, sample, settings.model_copy(update=counts), key):
        yield colony
        if screen.out_of_time:
            return


def _ranked(trials: list[Trial], screen: Screen, budget: Plan, key: str) -> list[Trial]:
    def loss(trial: Trial) -> float:
        favoured = screen.founder(trial) == f"{key}/design1"
        return trial.val_loss * (budget.design_margin if favoured else 1)

    return sorted(best_first(trials), key=loss)
