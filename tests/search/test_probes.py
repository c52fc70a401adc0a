"""The plan and the search among probes and heads, on the simulated device."""

import random
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from chimera.core.predictions import Predictions
from chimera.core.seeds import seed_for
from chimera.core.space import Space
from chimera.core.speed import Speed, Timing
from chimera.core.tasks import Fold
from chimera.core.trials import Trial
from chimera.job.plan import Fingerprint, describe, make_plan
from chimera.job.recipes.gaggle import timed_counts
from chimera.models.network.family import Sources
from chimera.models.probe.space import ProbeSources, joined, taps_of
from chimera.runtime.backbones import Backbone, Stage, deepest
from chimera.runtime.shapes import backbone_cost, ensemble_mflops
from tests.search.device import AMPLE, BLIND, LOGGING, PHOTOS, RESNET, Device, learning


def backbone(name, macs):
    stages = tuple(Stage(n, 16, 4 * 2**n, 1000, 3, macs * (n + 1) / 4, 10) for n in range(4))
    return Backbone(name, "mit", name, name, "{}", (0,) * 3, (1,) * 3, (224, 224), 8, False, stages)


CHEAP, DEAR = backbone("cheap", 20_000), backbone("dear", 120_000)


@dataclass
class Frozen(Device):
    """A probe's error is the mean of its passes' noise, which each stage partly shares."""

    rows: tuple = (700, 150, 400)
    margin: object = lambda tap: 2.0
    head_margin: object = lambda gene: -0.5
    passed: dict = field(default_factory=dict)  # the rows that each pass has run on

    def probes(self):
        return ProbeSources((CHEAP, DEAR), ((0, 255),) * 3, self.rows, sum(self.rows[:2]))

    def _run(self, task, deadline):
        if not (gene := task.genome.reader):
            return super()._run(task, deadline)
        start, fitted, (val, test) = self.now, len(task.sample.rows), self.rows[1:]
        if not self._pass(gene.passes, fitted, deadline):
            self.trials[task.key] = Trial(task, failure="too long")
            return None
        test *= self._pass(gene.passes, min(fitted, self.rows[0]) + val + test, deadline + 4)
        self.now += 0.15 * self._slowness()
        rows = sum(self.rows[:2])
        if task.genome.probe:
            logits = np.mean([self._logits(tap, rows) for tap in gene.taps], 0)
        else:
            self.now += max(min(task.budget.seconds, deadline - self.now), 0)
            noise = np.random.default_rng(seed_for(0, task.key)).normal(0, 1.5, rows)
            logits = self.head_margin(gene) + noise
        own = 1 / (1 + 2 * np.exp(-logits))[:, None]
        values = np.hstack([own, *[(1 - own) / 2] * 2])
        self.scored[task.key], train = (val, test), self.rows[0]
        own_rows = values[:fitted], values[train:], train, slice(val)
        self.predictions[task.key] = Predictions.join(*own_rows)
        self.trials[task.key] = Trial(task, -np.log(own).mean(), (0, 0), self.now - start)
        self.now += LOGGING
        return None

    def _pass(self, passes, rows, end):
        for one in passes:
            macs = backbone_cost(one.backbone, 3, one.size).macs
            new = max(rows - self.passed.get(one, 0), 0)
            for _ in range(10 * bool(new)):
                if self.now >= end:
                    return False
                self.now += (seconds := new / 10 * macs * 2.5e-11 * self._slowness())
                self.clock.observe_passes([Timing(one.backbone.digest, new / 10 * macs, seconds)])
            self.passed[one] = self.passed.get(one, 0) + new
        return True

    def _logits(self, tap, rows):
        name = tap.source.backbone.name
        shared, own = (
            np.random.default_rng(seed_for(0, key)).normal(0, 1.5, rows)
            for key in (name, f"{name}{tap.stage}")
        )
        return self.margin(tap) + shared + own

    def voters(self, colony):
        return [trial for trial in colony.population if trial.task.genome.reader]


WEAK = {"curve": lambda genome: learning(0.9 * BLIND)}


@pytest.mark.parametrize("seed", range(8))
def test_at_any_speed_the_vote_is_scored_in_time(seed):
    rng = random.Random(seed)
    limit = rng.choice([60, 180])
    change = rng.uniform(10, limit / 2), rng.choice([1 / 3, 1, 2])
    device = Frozen(limit, slowness=10 ** rng.uniform(-1, 0.3), change=change, **WEAK)
    voters = device.voters(device.search(seed=seed))
    assert voters and (change[1] > 1 or all(voter in device.complete for voter in voters))
    assert 0.8 * limit <= device.now <= limit + 5


def test_each_backbone_runs_once_at_one_size_and_each_probe_is_fitted_once():
    device = Frozen(90, slowness=0.5, **WEAK)
    device.search()
    [size] = {source.size for source in device.passed}
    assert {source.backbone for source in device.passed} == {CHEAP, DEAR} and size[0] > 112
    genomes = [trial.task.genome for trial in device.trials.values()]
    assert sum(bool(genome.map_head) for genome in genomes) == 3  # their trial
    assert len(set(genomes)) == len(genomes) > 40 and not device.plan.missing_seconds


def test_the_bees_add_what_the_portfolio_lacks():
    """Rows of a grid are a pooling that no entry of the portfolio has."""
    device = Frozen(90, margin=lambda tap: 12 if tap.pool == "rows" else 1, **WEAK)
    voters = device.voters(colony := device.search())
    assert any(tap.pool == "rows" for tap in taps_of(voters[0].task.genome)) and colony.accepted


@pytest.mark.parametrize("seed", range(30))
def test_a_plan_fits_its_time_or_says_which_limit_would_do(seed):
    rng = random.Random(seed)
    rows = rng.choice([(40, 10, 10), (850, 150, 400), (850, 150, 5000)])
    speed, seconds = Speed(1, per_exact_mac=10 ** rng.uniform(-13, -10)), 10 ** rng.uniform(1, 3)
    probes = ProbeSources((CHEAP, DEAR), ((0, 255),) * 3, rows, sum(rows[:2]))
    job = Fingerprint(Sources(PHOTOS, True, ()), probes, rows, Space())

    def cost(plan):
        passes = deepest(joined(plan.portfolio)).items()
        return sum(rows) * sum(speed.pass_seconds(*item) for item in passes)

    plan = make_plan(job, speed, seconds)
    sides = [source.size[0] for source in deepest(joined(plan.portfolio))]
    assert cost(plan) + plan.colony_seconds <= seconds or sides == [32]
    assert bool(plan.missing_seconds) == (len(sides) < 2 or sides[0] < 112)
    assert not make_plan(job, speed, 1.001 * (seconds + plan.missing_seconds)).missing_seconds
    assert f"{sides[0]} x {sides[0]} pixels" in "".join(describe(plan, job, "the CPU"))


LARGE = replace(PHOTOS, shape=(3, 768, 768))


def with_pixels(gene):
    return 1 + gene.source.size[0] / 60


@pytest.mark.parametrize("seed", range(12))
def test_heads_that_lead_get_a_finer_pass_and_the_bees_in_time(seed):
    rng = random.Random(seed)
    limit, slowness = rng.choice([180, 600]), 10 ** rng.uniform(-1, 0)
    device = Frozen(limit, slowness=slowness, task=LARGE, head_margin=with_pixels, **WEAK)
    voters = device.voters(colony := device.search(seed=seed))
    first, finer = device.passed
    assert first.backbone == finer.backbone == CHEAP and finer.size[0] > 1.2 * first.size[0]
    assert all(voter.task.genome.map_head and voter in device.complete for voter in voters)
    assert colony.accepted and 0.9 * limit < device.now <= limit

    def answer(tasks):
        return [device.trials[task.key] for task in tasks]

    assert device.replay(answer, device.readings.__getitem__) == colony


def test_where_nothing_is_learnt_from_few_of_the_pixels_heads_get_a_finer_pass():
    """They see the label only at a size that no probe is planned for."""
    margins = {"margin": lambda tap: 0.5, "head_margin": lambda g: 5 * (g.source.size[0] > 200) - 1}
    device = Frozen(180, slowness=0.6, task=LARGE, curve=lambda _: learning(2 * BLIND), **margins)
    voters = device.voters(device.search())
    assert voters[0].task.genome.map_head and DEAR not in {one.backbone for one in device.passed}


def test_where_that_pass_shows_nothing_the_other_backbones_still_run():
    device = Frozen(180, slowness=0.6, task=LARGE, margin=lambda tap: 0.5, **WEAK)
    device.search()
    assert [one.backbone for one in device.passed] == [CHEAP, CHEAP, DEAR] and device.now <= 180


def test_spare_time_goes_to_training_and_the_vote_stays():
    device = Frozen(600, **WEAK)
    colony = device.search()
    assert 0 < len(device.voters(colony)) < len(colony.population) and device.now > 0.92 * 600


@pytest.mark.parametrize("rows", [(700, 150, 400), (3000, 600, 400)])
def test_probes_make_way_where_training_is_clearly_better(rows):
    """On few images, it must beat more than one of them."""
    device = Frozen(180, lambda genome: learning(0.02, 100), rows, margin=lambda tap: 0.3)
    assert not device.voters(device.search())
    assert {one.backbone for one in device.passed} == {CHEAP}
    fitted = sum(bool(trial.task.genome.probe) for trial in device.trials.values())
    assert (fitted > 1) == (rows[0] < 2000)


def test_where_networks_have_a_share_a_lone_backbone_stays_small():
    probes = ProbeSources((CHEAP, DEAR), ((0, 255),) * 3, rows := (3000, 600, 2000), 3600)
    job = Fingerprint(Sources(PHOTOS, True, ()), probes, rows, Space())
    plans = [make_plan(job, Speed(1, per_exact_mac=1e-11), seconds) for seconds in range(10, 200)]
    passes = [deepest(joined(plan.portfolio)) for plan in plans]
    assert 0 < max(source.size[0] for run in passes if len(run) == 1 for source in run) <= 84
    assert max(source.size[0] for run in passes if len(run) == 2 for source in run) > 84


@pytest.mark.parametrize("rows", [(850, 150, 400), AMPLE])
def test_at_a_thousand_times_the_speed_a_job_uses_its_time_and_logging_is_no_limit(rows):
    def curve(genome):
        return learning(0.1, 50) if genome.pretrained else learning(0.3, 2000)

    device = Frozen(600, curve, rows, 1e-3, margin=lambda tap: 2 + tap.source.size[0] / 224)
    colony = device.search([RESNET], **timed_counts(600, device.speed()))
    assert 0.95 * 596 < device.now <= 600 and LOGGING * len(device.trials) < 0.1 * 600
    if rows != AMPLE:
        assert max(one.size for one in device.passed) == (224, 224)  # 7 times the images' side
        assert any(isinstance(trial.task, Fold) for trial in colony.population)


def test_ample_rows_leave_the_time_to_training():
    device = Frozen(600, rows=(45_000, 5000, 10_000))
    assert device.search().population and not device.passed


@pytest.mark.parametrize("given", [{"members": 1}, {"members": 3}, {"max_mflops": 700}])
def test_the_vote_keeps_the_users_bounds(given):
    device = Frozen(90, **WEAK)
    genomes = [trial.task.genome for trial in device.voters(device.search(**given))]
    assert 0 < len(genomes) <= given.get("members", 16)
    assert ensemble_mflops(genomes) <= given.get("max_mflops", np.inf)


def test_a_replay_asks_for_the_same_trials():
    device, asked = Frozen(120, **WEAK), []
    colony = device.search()

    def answer(tasks):
        asked.extend(tasks)
        return [device.trials[task.key] for task in tasks]

    assert device.replay(answer, device.readings.__getitem__) == colony
    assert [task for task in asked if task.genome.probe] == [
        trial.task for trial in device.trials.values() if trial.task.genome.probe
    ]
