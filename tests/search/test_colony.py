"""The colony on toy objectives, with no training."""

import itertools
from collections import Counter

import pytest

from chimera.core.seeds import rng_for
from chimera.core.space import Space
from chimera.core.tasks import Converge, Sample
from chimera.core.trials import Trial
from chimera.models.network.mutations import random_genome
from chimera.paper.search import search
from chimera.search.colony import Bees
from tests.helpers import TASK, paper

SAMPLE = Sample.everything(10)


def run(objective, **given):
    recipe, trials = paper(**{"exhaustion_limit": None, **given}), {}

    def evaluate(jobs):
        for job in jobs:
            loss = objective(job)
            trials[job.key] = Trial(job, failure="diverged") if loss is None else Trial(job, loss)
        return [trials[job.key] for job in jobs]

    def start(key, slot):
        return Converge(
            key, random_genome(TASK, recipe.part(Space), rng_for(recipe.seed, key)), SAMPLE
        )

    return list(search(evaluate, start, SAMPLE, recipe.part(Bees), recipe.part(Space), "b")), trials


def keys(trials):
    return [trial.task.key for trial in trials]


def depth_seven(job):
    return abs(len(job.genome.layers) - 7)


def test_the_colony_climbs_to_the_optimum():
    colonies, trials = run(depth_seven, population=4, iterations=16)
    assert colonies[0].networks[0].val_loss >= 3
    assert colonies[-1].networks[0].val_loss == 0
    assert len(trials) == 4 + 16 * 8
    assert all(trial.task.sample is SAMPLE for trial in trials.values())


def test_an_onlooker_replaces_the_network_that_it_picked():
    def objective(job):
        if "onlooker1" in job.key:
            return 0.0
        return 0.1 if job.key == "b/start3" else 1e9 if "start" in job.key else 2e9

    colonies, trials = run(objective, population=4, iterations=1)
    assert trials["b/iter1/onlooker1"].task.parent == "b/start3"
    assert keys(colonies[-1].population) == [
        "b/start1",
        "b/start2",
        "b/iter1/onlooker1",
        "b/start4",
    ]
    assert colonies[-1].accepted == {"b/iter1/onlooker1"}


def test_a_result_meets_the_network_that_holds_the_slot_at_that_moment():
    losses = {"b/start1": 0.5, "b/start2": 1e9, "b/iter1/onlooker1": 0.1, "b/iter1/onlooker2": 0.3}
    colonies, _ = run(lambda job: losses.get(job.key, 2e9), population=2, iterations=1)
    assert keys(colonies[-1].population) == ["b/iter1/onlooker1", "b/start2"]


def test_an_equal_copy_replaces_its_parent():
    colonies, _ = run(lambda job: 1.0, population=1, iterations=1)
    assert keys(colonies[-1].population) == ["b/iter1/onlooker1"]


@pytest.mark.parametrize(("onlookers", "share"), [("fitness", 0.8), ("rank", 0.75)])
def test_onlookers_pick_by_fitness_or_rank(onlookers, share):
    losses = {"b/start1": 0.0, "b/start2": 3.0}
    _, trials = run(
        lambda j: losses.get(j.key, 9), population=2, iterations=500, onlookers=onlookers
    )
    picks = Counter(t.task.parent for key, t in trials.items() if "onlooker" in key)
    assert picks["b/start1"] / 1000 == pytest.approx(share, abs=0.025)


def test_exhaustion_archives_and_restarts_a_slot():
    def objective(job):
        return 9 if job.parent else 1

    colonies, trials = run(objective, population=1, iterations=3, exhaustion_limit=2)
    assert keys(colonies[-1].archive) == ["b/start1"]  # 2 failures do not pass the limit; 4 do
    assert keys(colonies[-1].population) == ["b/iter2/scout1"]
    assert trials["b/iter2/scout1"].task.parent is None
    assert trials["b/iter3/employed1"].task.parent == "b/iter2/scout1"
    assert len(colonies[-1].networks) == 2


def test_a_success_resets_exhaustion():
    falling = itertools.count(100, -1)
    colonies, _ = run(
        lambda job: 999 if "employed" in job.key else next(falling),
        population=1,
        iterations=6,
        exhaustion_limit=1,
    )
    assert not colonies[-1].archive


def test_the_search_stops_at_the_target_loss():
    colonies, trials = run(depth_seven, population=4, iterations=50, target_loss=2)
    assert colonies[-1].networks[0].val_loss <= 2
    assert len(trials) < 100


def test_a_diverged_network_never_wins_and_is_no_parent():
    losses = {"b/start2": 5.0, "b/iter2/employed1": 7.0}
    colonies, trials = run(lambda job: losses.get(job.key), population=2, iterations=3)
    assert keys(colonies[-1].networks) == ["b/start2", "b/iter2/employed1"]
    assert trials["b/iter1/employed1"].task.parent is None
    assert run(lambda job: None, population=2, iterations=2)[0][-1].networks == []


def test_one_seed_gives_one_search():
    first, again, other = (run(depth_seven, iterations=3, seed=seed)[1] for seed in (1, 1, 2))
    assert first == again != other
