"""The fast recipe on a simulated device."""

import random
from dataclasses import fields, replace

import numpy as np
import pytest

from chimera.core.predictions import Predictions
from chimera.core.space import MIRRORS
from chimera.core.speed import Speed
from chimera.core.tasks import Budget, Fit, Fold, Refit, Score, Solve
from chimera.core.trials import Trial
from chimera.core.tuning import TUNING
from chimera.job.clock import JobClock
from chimera.models.network.transfer import side
from chimera.runtime.shapes import cost, mflops
from chimera.search.standings import Entrant, Judge, Standings
from tests.helpers import small_genome
from tests.search.device import AMPLE, BLIND, PHOTOS, RESNET, Device, learning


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


def test_the_scheduling_has_at_most_25_numbers():
    assert sum(field.type is not bool for field in fields(TUNING)) <= 25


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
    assert device.images[best(device).task.key] > 0 and best(device).task.genome.layers
    members = [trial for trial in colony.population if not isinstance(trial.task, Refit)]
    assert device.now + TUNING.closing_seconds >= 0.92 * limit or len(members) == 16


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


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_only_some_trials_have_change_no_decision(seed):
    """A loss on all rows is far above one on the first 200, which is all that the rungs score."""

    def keys(hard_rows):
        tuning = {"rung_rows": 200, "poor": 100}
        device = Device(
            180, lambda g: learning(0.1 + hash(g.head.grid) % 5 / 20), hard_rows=hard_rows
        )
        device.search(seed=seed, tuning=tuning, members=2)
        return [trial.task for trial in device.trials.values()]

    assert keys(0) == keys(2)


def test_standings_compare_on_the_shared_rows():
    hard = np.repeat([0.9, 0.1], 50)
    found = {"all": hard, "easy": hard[:50] - 0.2}

    def predictions(trial):
        own = found[trial.task.key][:, None]
        return Predictions.of_first_rows(np.hstack([own, 1 - own, 0 * own]))

    judge = Judge(PHOTOS, np.zeros(100, int), np.arange(100), np.ones(3) / 3, 0.1, predictions)
    field = [Entrant(Trial(Score(key, small_genome(PHOTOS)))) for key in found]
    standings = Standings(field, judge, TUNING)
    assert standings.leader.key == "all" and standings.behind(field[1])


@pytest.mark.parametrize("delay", [5000, 20_000, 50_000])
def test_a_slow_starter_is_not_lost_to_a_shortcut(delay):
    def curve(genome):
        return learning(0.05, 10_000, delay) if is_deep(genome) else learning(0.6, 1000)

    device = Device(180, curve, slowness=0.5)
    device.search()
    assert best(device).val_loss < 0.3
    impatient = Device(180, curve, slowness=0.5)
    impatient.search(tuning={"patience": False})
    assert best(impatient).val_loss > 0.5


def test_a_default_that_never_learns_costs_only_part_of_the_time():
    device = Device(180, lambda genome: learning(BLIND if is_deep(genome) else 0.4))
    colony = device.search()
    assert not any(is_deep(trial.task.genome) for trial in colony.population)
    assert device.readings["b/final1"].left > 0.3 * 180


def test_mirrors_wait_until_a_poor_network_has_trained_for_long():
    poor, good = Device(180, lambda g: learning(0.6)), Device(180, lambda g: learning(0.01, 500))
    for device, late in ((poor, True), (good, False)):
        device.search(mutations={"head": 1})
        first = device.trials["b/final1"].task
        assert not set(MIRRORS) & set(device.trials[first.parent].task.genome.augment)
        assert ("hflip" in first.adopt_later, "hflip" in first.adopt) == (late, not late)


@pytest.mark.parametrize("other", [0.8, 0.02])
def test_on_ample_data_the_race_is_brief_and_briefer_if_the_default_leads(other):
    device = Device(600, lambda g: learning(0.2 if is_default(g) else other), AMPLE, slowness=0.5)
    colony = device.search()
    assert device.readings["b/final1"].left > (535 if other > 0.2 else 450)
    [finalist] = colony.population
    assert is_default(founder(device, finalist).genome) == (other > 0.2)
    assert "grow" in finalist.task.mutations and children(device)


@pytest.mark.parametrize(
    ("leading", "rows", "overtakes"),
    [(0.9, 45_000, True), (0.6, 45_000, False), (0.9, 3000, False)],
)
def test_in_trials_of_under_an_epoch_a_head_start_is_no_win(leading, rows, overtakes):
    losses = {"leader": leading, "default": 1.0, "before": 1.3}

    def trial(key):
        return Trial(Fit(key, small_genome(PHOTOS), budget=Budget(100, 64)))

    def predictions(found):
        own = np.exp(-losses[found.task.key])
        return Predictions.of_first_rows(np.tile([own, 1 - own, 0], (200, 1)))

    judge = Judge(PHOTOS, np.zeros(200, int), np.arange(200), np.full(3, 1 / 3), 0, predictions)
    default = Entrant(trial("default"), trial("before"), default=True)
    standings = Standings([Entrant(trial("leader")), default], judge, TUNING)
    assert standings.overtaker(rows) is (default if overtakes else None)


@pytest.mark.parametrize(("before", "first"), [(1.07, "tuned"), (0.83, "scratch")])
def test_a_fall_from_chance_overtakes_a_pretrained_leader_only_if_that_has_stalled(before, first):
    losses = {"tuned": 0.83, "tuned before": before, "scratch": 0.98, "scratch before": 2.0}

    def predictions(found):
        own = np.exp(-losses[found.task.key])
        return Predictions.of_first_rows(np.tile([own, 1 - own, 0], (200, 1)))

    def entrant(key):
        genome = small_genome(PHOTOS, pretrained=key == "tuned")
        return Entrant(*(Trial(Score(name, genome)) for name in (key, f"{key} before")))

    judge = Judge(PHOTOS, np.zeros(200, int), np.arange(200), np.full(3, 1 / 3), 0, predictions)
    standings = Standings([entrant("tuned"), entrant("scratch")], judge, TUNING)
    assert standings.ranked[0].key == "scratch" and standings.contenders()[0].key == first


@pytest.mark.parametrize(("rival", "upset"), [(0.79, False), (0.5, True)])
def test_a_favourite_stays_in_and_loses_only_to_a_clear_lead(rival, upset):
    noise = np.resize([0.4, -0.4], 200)
    losses = {"rival": rival + noise, "other": 0.795 + noise, "favourite": 0.8 - noise}

    def predictions(found):
        own = np.exp(-losses[found.task.key])[:, None]
        return Predictions.of_first_rows(np.hstack([own, 1 - own, 0 * own]))

    judge = Judge(PHOTOS, np.zeros(200, int), np.arange(200), np.full(3, 1 / 3), 0, predictions)
    trials = [Trial(Score(key, small_genome(PHOTOS))) for key in losses]
    leader, other, favourite = (Entrant(t, favourite=t.task.key == "favourite") for t in trials)
    standings = Standings([leader, other, favourite], judge, TUNING)
    assert standings.survivors(2) == [leader, favourite]
    assert standings.undecided() == [leader, favourite] * upset
    assert standings.contenders()[0] is (leader if upset else favourite)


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


def test_a_child_meets_its_parent_at_equal_training():
    device = Device(600, rows=(3000, 2000, 100))
    colony = device.search(mutations={"delete": 1, "head": 1}, iterations=4)
    assert len(children(device)) >= 6 and len(colony.accepted) <= len(children(device)) / 3
    for child in children(device):
        [control] = [
            t.task
            for t in device.trials.values()
            if t.task.parent == child.parent and not t.task.mutations
        ]
        assert device.images[child.key] <= 1.03 * device.images[control.key]
    assert len({(child.parent, child.genome) for child in children(device)}) == len(
        children(device)
    )


def test_the_bees_find_what_no_start_has():
    def blocks(genome):
        return sum(layer.type == "residual" for layer in genome.layers)

    found = {}
    for bees in (True, False):
        device = Device(1800, lambda genome: learning(0.2 * 0.6 ** blocks(genome), 500))
        tuning = {"bees": bees, "growth": False}
        colony = device.search(mutations={"residual": 1, "head": 1}, tuning=tuning, iterations=4)
        found[bees] = blocks(colony.population[0].task.genome)
    assert found[True] >= 2 and found[False] == 0


def test_counts_and_a_target_bound_the_race():
    device = Device(None)
    colony = device.search(population=3, iterations=2, members=2, max_epochs=5)
    assert len(colony.population) == 2 and not device.readings
    assert 8 <= len(children(device)) <= 2 * 2 * 3
    assert (
        max(device.images[t.task.key] - device.images[t.task.parent] for t in colony.population)
        <= 15_100
    )
    reached = Device(600)
    reached.search(target_loss=10)
    assert not children(reached)


def test_an_exhausted_line_is_archived_and_a_scout_catches_up():
    device = Device(600)
    device.search(exhaustion_limit=0, iterations=2, population=2)
    scout = device.trials["b/rung2/scout1"].task
    assert scout.parent is None
    assert scout.budget.seconds > device.trials["b/rung2/place1"].task.budget.seconds


def test_recorded_readings_and_trials_replay_the_search():
    device = Device(180, lambda genome: learning(0.1 + hash(genome.head.grid) % 7 / 20))
    colony = device.search([RESNET])

    def finished(tasks):
        for task in tasks:
            assert replace(device.trials[task.key].task, genome=task.genome) == task
        return [device.trials[task.key] for task in tasks]

    assert device.replay(finished, device.readings.__getitem__, [RESNET]) == colony


def test_finished_trials_of_another_scheduler_enter_the_race():
    device = Device(100, lambda genome: learning(0.01 if genome.layers[0].id == "first" else 0.5))
    device.search(members=1)
    old = Fit("design1", small_genome(PHOTOS), budget=Budget(100, 64))
    device.now = 0
    veterans = device.evaluate([old])
    again = replace(device, now=8, trials={"design1": veterans[0]}, readings={})
    assert founder(again, again.search(veterans=veterans).population[0]) == old


def test_a_finalist_that_fails_when_grown_is_tried_again_as_it_was():
    device = Device(600, rows=AMPLE, fails=lambda task: "grow" in task.mutations)
    failed, finalist = device.search().population
    assert failed.failure and finalist in device.complete and device.now > 550
    assert cost(finalist.task.genome) == cost(device.trials[finalist.task.parent].task.genome)


def test_if_every_network_fails_the_closed_form_stands():
    device = Device(100, fails=lambda task: isinstance(task, Fit))
    assert [trial.task.key for trial in device.search().networks] == ["b/linear"]


def test_finalists_share_the_limit_on_operations():
    members = Device(600, slowness=0.1).search(max_mflops=100, members=3).population
    assert len(members) == 3 and sum(mflops(trial.task.genome) for trial in members) <= 100


@pytest.mark.parametrize(("floor", "families"), [(0.02, {True}), (1, {False})])
def test_the_families_race_and_a_pretrained_one_is_judged_once_it_has_trained(floor, families):
    def curve(genome):
        return learning(floor, 50) if genome.pretrained else learning(0.15, 2000)

    device = Device(600, curve, (1000, 400, 500))
    colony = device.search([RESNET], max_epochs=400)
    assert {trial.task.genome.pretrained for trial in colony.population} == families
    raced = [
        t.task for key, t in device.trials.items() if "rung" in key and t.task.genome.pretrained
    ]
    assert isinstance(raced[0], Solve) and any(isinstance(task, Fit) for task in raced)


def test_families_that_draw_both_get_a_member():
    device = Device(1200, lambda genome: learning(0.1, 1), (1000, 30, 100), slowness=0.2)
    colony = device.search([RESNET], tuning={"behind": 5})
    assert {trial.task.genome.pretrained for trial in colony.population} == {True, False}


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


@pytest.mark.parametrize(
    ("kind", "better"),
    [
        ("resolution", lambda genome, start: side(genome) < side(start)),
        ("stride", lambda genome, start: 1 in (genome.layers[0].stride, genome.layers[1].stride)),
        ("truncate", lambda genome, start: len(genome.layers) in (7, 9)),
        ("freeze", lambda genome, start: genome.frozen == 0),
    ],
)
def test_resolution_stride_depth_and_freezing_evolve(kind, better):
    def curve(genome):
        first = device.trials.get("b/rung1/start1")
        mutated = first and len(device.trials) > 1 and better(genome, first.task.genome)
        return learning(0.1 if mutated else 0.5, 1)

    device = Device(2000, curve)
    colony = device.search([RESNET], mutations={kind: 1}, iterations=5, **{"from": "x"})
    start = device.trials["b/rung1/start1"].task.genome
    assert not better(start, start) and better(colony.archive[0].task.genome, start)
    assert any(kind in device.trials[key].task.mutations for key in colony.accepted)
