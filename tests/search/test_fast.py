"""The fast recipe on a simulated device."""

import random
from dataclasses import replace

import pytest

from chimera.core.speed import Speed
from chimera.core.tasks import Checkpoint, Sample, TrainTask
from chimera.core.trials import Trial
from chimera.runtime.genome import Head
from chimera.runtime.shapes import cost
from chimera.search.fast import fast_search
from chimera.search.plan import plan
from chimera.search.screening import Screen
from chimera.spaces.designs import DESIGNS, random_design, reference, sized
from chimera.spaces.edits import within_bounds
from chimera.spaces.models import ARCHITECTURES, IMAGENET
from chimera.spaces.transfer import adapt, side
from tests.helpers import TASK, settings, small_genome

PHOTOS = replace(TASK, shape=(3, 32, 32))
GPU = Speed(per_module=4e-4, per_work=1e-14, per_job=0.5)


class Device:
    """Takes the time that the speed predicts. The loss falls with the rounds of training."""

    def __init__(self, seconds, speed=None, merit=lambda genome: 1.0):
        self.left, self.speed, self.merit = seconds, speed or Speed(), merit
        self.trials, self.rounds, self.readings = {}, {}, {}

    def clock(self, key):
        assert key not in self.readings
        self.readings[key] = replace(self.speed, left=self.left)
        return self.readings[key]

    def evaluate(self, jobs):
        for job in jobs:
            assert job.key not in self.trials
            step = self.speed.step_seconds(job.genome, job.budget.batch)
            self.left -= min(job.budget.steps * step, job.budget.seconds or 0) + self.speed.per_job
            self.rounds[job.key] = self.rounds.get(job.parent, 0) + bool(job.budget.steps)
            loss = self.merit(job.genome) * (1 + 0.2 / self.rounds[job.key])
            self.trials[job.key] = Trial(job, loss)
        return [self.trials[job.key] for job in jobs]

    def search(self, rows, origins=(), **given):
        sample = Sample.everything(rows)
        return list(
            fast_search(
                self.evaluate,
                self.clock,
                PHOTOS,
                (500, 500),
                sample,
                settings(**given),
                "b",
                1,
                origins,
            )
        )[-1]


def screen_with_parent(device):
    whole = plan(TASK, 5000, 500, Speed(100), settings(), 1)
    brief = replace(whole, trial_seconds=2, final_seconds=0)
    screen = Screen(device.evaluate, device.clock, settings(), Sample.everything(5000), 100, brief)
    screen([TrainTask("parent", small_genome(TASK))])
    return screen


def child(key, **changes):
    return TrainTask(key, small_genome(TASK, **changes), parent="parent", mutations=("head",))


def test_a_child_must_beat_its_parent_trained_equally_long():
    device = Device(100, merit=lambda genome: 0.5 if genome.head.hidden else 1)
    same, better = screen_with_parent(device)(
        [child("same", head=Head()), child("better", head=Head(hidden=(8,)))]
    )
    assert device.trials["same"].val_loss < device.trials["parent"].val_loss
    assert same.task.key == "same/control" and not same.task.mutations
    assert better.task.key == "better"
    assert device.trials["same"].task.budget.steps <= same.task.budget.steps
    assert list(device.trials) == [
        "parent",
        "same/control",
        "same",
        "better",
    ]  # one control serves both


def test_no_job_trains_twice_and_hopeless_slots_get_no_time():
    device = Device(100, merit=lambda genome: 1 if genome.augment else 5)
    screen = screen_with_parent(device)
    screen([child("first", head=Head()), child("again", head=Head())])
    screen([TrainTask("leader", small_genome(TASK, augment=("shift",)))])
    screen(
        [child("hopeless", head=Head("avg")), TrainTask("on", small_genome(TASK), parent="leader")]
    )
    assert list(device.trials) == ["parent", "first/control", "first", "leader", "on"]


@pytest.mark.parametrize(
    ("seconds", "rows", "speed"),
    [
        (20, 45_000, None),
        (180, 3000, None),
        (600, 45_000, None),
        (300, 45_000, GPU),
        (7200, 500_000, GPU),
    ],
)
def test_the_budget_scales_and_is_spent(seconds, rows, speed):
    device = Device(seconds, speed)
    colony = device.search(rows, max_epochs=1000)
    assert -0.01 * seconds <= device.left < 0.1 * seconds
    assert all("final" in trial.task.key for trial in colony.population)
    assert any(trial.task.mutations for trial in device.trials.values()) or seconds < 60
    if speed:
        assert cost(colony.population[0].task.genome).params > 2e6


def test_the_colony_finds_what_no_start_has():
    def blocks(genome):
        return sum(layer.type == "residual" for layer in genome.layers)

    device = Device(1200, merit=lambda genome: 0.8 ** blocks(genome))
    colony = device.search(3000, mutations={"residual": 1, "head": 1})
    assert not any(blocks(t.task.genome) for key, t in device.trials.items() if "design" in key)
    assert blocks(colony.archive[0].task.genome) >= 2


@pytest.mark.parametrize(
    ("usual", "other", "settles"), [(0.5, 0.5, True), (0.5, 0.2, False), (1, 1, False)]
)
def test_on_ample_data_the_search_is_brief_if_the_usual_design_works(usual, other, settles):
    fast = Speed(per_module=6e-4, per_work=5e-12)
    device = Device(600, fast, lambda genome: other if genome.stem.coordinates else usual)
    colony = device.search(45_000)
    assert (device.readings["b/final1"].left > 530) == settles
    assert len(colony.population) == 1 and device.left < 10
    assert any("employed" in key for key in device.trials)


def test_recorded_readings_and_trials_replay_the_search():
    device = Device(180, merit=lambda genome: 1 + hash(genome.head.grid) % 7 / 20)
    colony, replay = device.search(3000), Device(0)
    replay.clock = device.readings.__getitem__

    def finished(jobs):
        assert [device.trials[job.key].task for job in jobs] == list(jobs)
        return [device.trials[job.key] for job in jobs]

    replay.evaluate = finished
    assert replay.search(3000) == colony


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 2, 3), (1, 1, 500), (3, 300, 9), (40, 8, 8), (3, 512, 512)]
)
@pytest.mark.parametrize(
    "bounds", [{}, {"max_kernel": 1, "max_depth": 2}, {"layer_types": "conv", "max_params": 9000}]
)
def test_starts_exist_for_any_input_and_keep_the_bounds(shape, bounds):
    task, recipe, rng = replace(TASK, shape=shape), settings(**bounds), random.Random(0)
    designs = [*DESIGNS, *(random_design(rng) for _ in range(10))]
    starts = {sized(design, task, recipe, lambda g: cost(g).macs < 1e7) for design in designs} - {
        None
    }
    assert len(starts) >= 3
    assert all(within_bounds(genome, recipe) for genome in (*starts, reference(task, recipe)))


def test_a_finalist_that_fails_when_grown_is_tried_again_as_it_was():
    device = Device(600)
    evaluate = device.evaluate
    device.evaluate = lambda jobs: [
        Trial(job, failure="out of memory") if "grow" in job.mutations else evaluate([job])[0]
        for job in jobs
    ]
    colony = device.search(45_000)
    assert [trial.task.key for trial in colony.population] == ["b/final1/retry"]
    assert colony.population[0].task.genome == colony.archive[0].task.genome


def test_large_images_are_resized_so_that_the_stem_stays_small():
    genome = reference(replace(TASK, shape=(3, 1024, 1024)), settings())
    assert genome.stem.kernel <= 4 and genome.resolution == (64, 64)


RESNET = Checkpoint("resnet18", adapt(ARCHITECTURES["resnet18"](IMAGENET), PHOTOS, settings()))


@pytest.mark.parametrize(
    ("pretrained_loss", "families"), [(0.4, {True}), (1, {True, False}), (3, {False})]
)
def test_the_starts_compete_and_close_ones_share_the_last_stage(pretrained_loss, families):
    device = Device(600, merit=lambda genome: pretrained_loss if genome.pretrained else 1)
    colony = device.search(1000, [RESNET], max_epochs=1000)
    assert {trial.task.genome.pretrained for trial in colony.population} == families
    assert (sum("design" in key for key in device.trials) == 3) == (families == {True})
    assert -6 <= device.left < 60


def test_time_that_scratch_cannot_use_goes_to_the_pretrained_network():
    device = Device(600, merit=lambda genome: 3 if genome.pretrained else 1)
    kinds = [
        t.task.genome.pretrained for t in device.search(300, [RESNET], max_epochs=20).population
    ]
    assert kinds == sorted(kinds) and set(kinds) == {False, True}


def test_fine_tuning_is_sized_to_the_time_and_refitted_only_on_few_rows():
    def finalists(seconds, rows):
        return [t.task for t in Device(seconds).search(rows, [RESNET], **{"from": "x"}).population]

    (tuned, refit), (brief, _), [many] = (
        finalists(600, 1000),
        finalists(100, 1000),
        finalists(600, 45_000),
    )
    assert side(tuned.genome) > max(side(brief.genome), side(many.genome))
    assert 0 < tuned.genome.frozen < len(tuned.genome.layers)
    assert refit.refit and refit.parent == tuned.key and len(refit.sample.rows) == 1500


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
    def merit(genome):
        first = device.trials.get("b/from1")
        return 0.5 if first and better(genome, first.task.genome) else 1

    device = Device(2000, merit=merit)
    colony = device.search(3000, [RESNET], mutations={kind: 1}, **{"from": "x"})
    start = device.trials["b/from1"].task.genome
    assert kind in settings().mutations and not better(start, start)
    assert better(colony.archive[0].task.genome, start)
    assert any(kind in device.trials[key].task.mutations for key in colony.accepted)


def test_scratch_is_tried_even_if_the_pretrained_trials_overran_the_search():
    device = Device(600, merit=lambda genome: 3 if genome.pretrained else 1)
    evaluate = device.evaluate

    def overrunning(jobs):
        device.left -= 150 * sum("/from" in job.key for job in jobs)
        return evaluate(jobs)

    device.evaluate = overrunning
    colony = device.search(1000, [RESNET], max_epochs=1000)
    assert [key for key in device.trials if "design" in key] == ["b/design1"]
    assert {trial.task.genome.pretrained for trial in colony.population} == {False}
