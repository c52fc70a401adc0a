"""The search among networks, on a simulated device."""

import itertools
import math
import random
from dataclasses import replace

import numpy as np
import pytest

from chimera.core.predictions import Predictions
from chimera.core.schedule import CLOSING_SECONDS
from chimera.core.speed import Speed
from chimera.core.tasks import Budget, Fit, Fold, Refit, Score, Solve
from chimera.core.trials import Trial
from chimera.job.clock import JobClock
from chimera.models.network.transfer import side
from chimera.runtime.shapes import cost, mflops
from chimera.search.scorer import Scorer
from chimera.search.table import Table
from tests.helpers import rules, small_genome
from tests.search.device import AMPLE, BLIND, EVEN, PHOTOS, RESNET, Device, learning


def is_default(genome):
    return genome.stem.kernel == 2 and not genome.stem.coordinates and genome.head.grid == (1, 1)


def is_deep(genome):
    return len(genome.layers) >= 6


def founder(device, trial):
    while trial.task.parent in device.trials:
        trial = device.trials[trial.task.parent]
    return trial.task


def best(device):
    return min(device.complete, key=lambda trial: trial.val_loss)


def children(device):
    return [t.task for t in device.trials.values() if set(t.task.mutations) - {"grow"}]


@pytest.mark.parametrize("seed", range(40))
def test_at_any_speed_a_job_uses_its_time_and_ends_on_it_with_a_trained_result(seed):
    rng = random.Random(seed)
    limit = rng.choice([60, 180, 600, 3600])
    device = Device(
        limit,
        curve=lambda genome: learning(0.1 + hash(genome.head.grid) % 5 / 20),
        rows=rng.choice([(600, 100, 200), (3000, 600, 2000), AMPLE]),
        slowness=10 ** rng.uniform(-1.5, 0.5),
        change=(rng.uniform(0, limit), rng.choice([3, 1 / 3])),
        misreading=2 ** rng.uniform(-1, 1),
        workers=rng.choice([1, 1, 3]),
    )
    colony = device.search([RESNET] * rng.randint(0, 1), max_epochs=400)
    assert device.now <= limit * 1.03 + 0.5
    [result, *_] = device.table.members
    assert device.images[result.task.key] > 0 and result.task.genome.layers
    members = [trial for trial in colony.population if not isinstance(trial.task, Refit)]
    late_change = device.change[0] > 0.75 * limit  # the time for scoring is set aside by then
    assert device.now + CLOSING_SECONDS >= 0.92 * limit or len(members) == 16 or late_change


@pytest.mark.parametrize("factor", [3, 1 / 3])
@pytest.mark.parametrize("moment", [100, 300, 480])
def test_the_last_training_follows_a_change_of_speed(factor, moment):
    device = Device(600, rows=AMPLE, slowness=0.5, change=(moment, factor))
    colony = device.search()
    assert colony.population[-1] in device.complete and 0.97 * 596 < device.now < 600


def test_a_closed_form_result_comes_first_and_outlasts_a_machine_that_stalls():
    device = Device(45, rows=(340, 60, 100), change=(8.5, 3000))
    device.search()
    first = next(iter(device.trials.values()))
    assert isinstance(first.task, Solve) and first in device.complete


@pytest.mark.parametrize("delay", [5000, 20_000, 50_000])
def test_a_slow_starter_is_not_lost_to_a_shortcut(delay):
    def curve(genome):
        return learning(0.05, 10_000, delay) if is_deep(genome) else learning(0.6, 1000)

    device = Device(180, curve, slowness=0.5)
    device.search()
    assert best(device).val_loss < 0.3
    impatient = Device(180, curve, slowness=0.5)
    impatient.search(tuning={"incumbent": False})
    assert best(impatient).val_loss > 0.5


def test_a_default_that_never_learns_costs_only_part_of_the_time():
    device = Device(180, lambda genome: learning(BLIND if is_deep(genome) else 0.4))
    colony = device.search()
    deep = [trial for trial in colony.population if is_deep(trial.task.genome)]
    assert [trial.task.key for trial in deep] == ["b/final2"] and deep[0].seconds < 0.45 * 180
    assert not any(is_deep(trial.task.genome) for trial in device.table.members)


def test_all_but_shifts_wait_until_a_poor_network_has_trained_for_long():
    poor, good = Device(180, lambda g: learning(0.6)), Device(180, lambda g: learning(0.01, 500))
    for device, late in ((poor, True), (good, False)):
        device.search(mutations={"head": 1})
        first = device.trials["b/final1"].task
        assert set(device.trials[first.parent].task.genome.augment) <= {"shift"}
        for name in ("hflip", "warp"):
            assert (name in first.adopt_later, name in first.adopt) == (late, not late)


def test_trainings_of_a_few_steps_do_not_slow_the_clock():
    clock = JobClock(600, 0, 0, {}, Speed, lambda *_: None, lambda: 0)
    task = Fit("a", small_genome(PHOTOS), budget=Budget(100, 64))
    step = clock("start").step_seconds(task.genome, 64)
    for steps, seconds in ((100, 200 * step), *[(1, 10 * step)] * 6):
        clock.observe(Trial(task), steps, seconds, 0)
    assert clock("later").step_seconds(task.genome, 64) == pytest.approx(2 * step)


def test_a_fast_device_gets_more_starts_and_larger_finalists():
    slow, quick = Device(300, rows=AMPLE), Device(300, rows=AMPLE, slowness=0.003)
    sizes = [cost(d.search().population[0].task.genome).params for d in (slow, quick)]
    assert sizes[1] > max(10 * sizes[0], 2e6) and len(quick.trials) > len(slow.trials)


def test_with_time_to_spare_a_finalist_trains_on_every_fold_from_its_published_weights():
    def finalists(slowness, **given):
        device = Device(600, rows=(850, 150, 400), slowness=slowness)
        return [
            trial.task for trial in device.search([RESNET], **given, **{"from": "x"}).population
        ]

    lead, *folds = finalists(0.001)[:6]
    assert all(isinstance(f, Fold) and (f.lead, f.parent) == (lead.key, RESNET.key) for f in folds)
    unseen = [np.setdiff1d(np.arange(1000), fold.sample.rows) for fold in folds]
    assert sorted(np.concatenate(unseen)) == list(range(850))
    assert sum(len(np.unique(rows // 2)) for rows in unseen) == 425  # the device's groups are pairs
    for tasks in (finalists(1), finalists(0.001, members=5), finalists(0.001, max_mflops=1e5)):
        assert not any(isinstance(task, Fold) for task in tasks)


def test_recorded_readings_and_trials_replay_the_search():
    device = Device(180, lambda genome: learning(0.1 + hash(genome.head.grid) % 7 / 20))
    colony = device.search([RESNET])

    def finished(tasks):
        for task in tasks:
            assert replace(device.trials[task.key].task, genome=task.genome) == task
        return [device.trials[task.key] for task in tasks]

    assert device.replay(finished, device.readings.__getitem__, [RESNET]) == colony


def test_a_finalist_that_fails_when_grown_is_tried_again_as_it_was():
    device = Device(600, rows=AMPLE, fails=lambda task: "grow" in task.mutations)
    finalist = device.search().population[0]
    assert device.trials["b/final1"].failure and finalist in device.complete and device.now > 550
    assert cost(finalist.task.genome) == cost(device.trials[finalist.task.parent].task.genome)


def test_if_every_network_fails_the_closed_form_stands():
    device = Device(100, fails=lambda task: isinstance(task, Fit))
    assert [trial.task.key for trial in device.search().networks] == ["b/linear"]


def test_finalists_share_the_limit_on_operations():
    members = Device(600, slowness=0.1).search(max_mflops=100, members=3).population
    assert len(members) == 3 and sum(mflops(trial.task.genome) for trial in members) <= 100


def test_fine_tuning_is_sized_to_the_time_and_refitted_only_on_few_rows():
    def finalists(seconds, rows):
        colony = Device(seconds, rows=(rows, 500, 500)).search([RESNET], **{"from": "x"})
        return [trial.task for trial in colony.population]

    tuned, refit, *_ = finalists(600, 1000)
    brief, many = finalists(100, 1000)[0], finalists(600, 45_000)
    assert side(tuned.genome) > max(side(brief.genome), side(many[0].genome))
    assert 0 < tuned.genome.frozen < len(tuned.genome.layers)
    assert isinstance(refit, Refit) and refit.parent == tuned.key and len(refit.sample.rows) == 1500
    assert not any(isinstance(task, Refit) for task in many)


def test_trials_meet_on_the_rows_that_they_share():
    """A loss on all rows is far above one on the first 200, which is all that one trial has."""
    hard = np.repeat([0.9, 0.1], 200)
    chances = {"all": hard, "few": hard[:200] - 0.2}

    def predictions(trial):
        own = chances[trial.task.key]
        return Predictions(np.arange(len(own)), np.c_[own, 1 - own, 0 * own])

    scorer = Scorer(PHOTOS, np.zeros(400, int), np.arange(400), EVEN, 0.1)
    table = Table(scorer, predictions, rules(), 4)
    few, every = (Trial(Score(key, small_genome(PHOTOS))) for key in ("few", "all"))
    assert table.ranked([few, every]) == [every, few] and table.contenders([few, every]) == [every]


@pytest.mark.parametrize("other", [0.8, 0.02])
def test_on_ample_data_screening_is_brief_and_one_finalist_gets_the_time(other):
    device = Device(600, lambda g: learning(0.2 if is_default(g) else other), AMPLE, slowness=0.5)
    [finalist] = device.search().population
    assert device.readings["b/final1"].left > 0.7 * 590 and "grow" in finalist.task.mutations
    assert is_default(founder(device, finalist).genome) == (other > 0.2)


def test_each_rung_halves_the_field_and_lengthens_its_trials():
    device = Device(600, lambda g: learning(0.9 if is_default(g) else 0.5), (3000, 100, 100), 0.2)
    device.search()
    rungs = [[t for key, t in device.trials.items() if f"rung{n}" in key] for n in (1, 2, 3)]
    for before, after in itertools.pairwise(rungs):
        assert 1 < len(after) <= math.ceil(len(before) / 2) + 1  # the incumbent is spared
        assert after[0].task.budget.seconds > 1.3 * before[0].task.budget.seconds
        assert is_default(after[0].task.genome)


@pytest.mark.parametrize(("rival", "upset"), [(0.495, False), (0.2, True)])
def test_the_fixed_student_comes_first_and_loses_only_to_a_clear_lead(rival, upset):
    device = Device(300, lambda g: learning(0.5 if g.pretrained else rival, 1), (850, 150, 100))
    colony = device.search([RESNET], teacher="x", members=1)
    assert device.trials["b/screen/rung1/start1"].task.parent == RESNET.key
    assert colony.population[0].task.genome.pretrained != upset


def test_the_bees_find_what_no_start_has():
    def blocks(genome):
        return sum(layer.type == "residual" for layer in genome.layers)

    most = {}
    for bees in (True, False):
        device = Device(1800, lambda genome: learning(0.2 * 0.6 ** blocks(genome), 500))
        device.search(mutations={"residual": 1, "head": 1}, tuning={"bees": bees, "growth": False})
        most[bees] = blocks(device.table.members[0].task.genome)
    assert most[True] >= 2 and most[False] == 0


def test_counts_and_a_target_bound_the_search():
    device = Device(None)
    colony = device.search(population=3, iterations=2, max_epochs=5)
    assert not device.readings and 4 <= len(children(device)) <= 2 * 2 * 3
    trained = [device.images[t.task.key] - device.images[t.task.parent] for t in colony.population]
    assert max(trained) <= 15_100
    reached = Device(600)
    reached.search(target_loss=10)
    assert not children(reached) and not any("rung2" in key for key in reached.trials)


def test_an_exhausted_slot_gets_a_new_start():
    device = Device(600, lambda genome: learning(0.1, 1))
    device.search(exhaustion_limit=0, iterations=3, population=2)
    scouts = [trial.task for key, trial in device.trials.items() if "scout" in key]
    assert scouts and all(task.parent is None and task.budget.steps > 100 for task in scouts)


@pytest.mark.parametrize(("floor", "families"), [(0.02, {True}), (1, {False})])
def test_the_families_compete_and_a_pretrained_one_is_frozen_only_at_first(floor, families):
    def curve(genome):
        return learning(floor, 50) if genome.pretrained else learning(0.15, 2000)

    device = Device(600, curve, (1000, 400, 500))
    colony = device.search([RESNET], max_epochs=400)
    assert {trial.task.genome.pretrained for trial in colony.population} == families
    screened = [
        t.task for k, t in device.trials.items() if "rung" in k and t.task.genome.pretrained
    ]
    assert all(isinstance(task, Solve) == ("rung1" in task.key) for task in screened)


@pytest.mark.parametrize(
    ("kind", "better"),
    [
        ("resolution", lambda genome, start: side(genome) < side(start)),
        ("stride", lambda genome, start: 1 in (genome.layers[0].stride, genome.layers[1].stride)),
        ("truncate", lambda genome, start: len(genome.layers) < len(start.layers)),
        ("freeze", lambda genome, start: genome.frozen == 0),
    ],
)
def test_resolution_stride_depth_and_freezing_evolve(kind, better):
    def curve(genome):
        first = device.trials.get("b/final1")
        return learning(0.1 if first and better(genome, first.task.genome) else 0.5, 1)

    device = Device(None, curve, (4000, 600, 100))
    given = {"mutations": {kind: 1}, "iterations": 8, "from": "x", "max_epochs": 2}
    colony = device.search([RESNET], **given)
    assert better(device.table.members[0].task.genome, device.trials["b/final1"].task.genome)
    assert any(kind in device.trials[key].task.mutations for key in colony.accepted)
