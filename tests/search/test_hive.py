"""The colony of probes, on the simulated device."""

import random
from dataclasses import dataclass, field

import numpy as np
import pytest

from chimera.core.predictions import Predictions
from chimera.core.seeds import seed_for
from chimera.core.speed import Timing
from chimera.core.tasks import Fold
from chimera.core.trials import Trial
from chimera.job.recipes.gaggle import timed_counts
from chimera.models.probe.space import ProbeSources, taps_of
from chimera.runtime.backbones import Backbone, Stage, deepest
from chimera.runtime.shapes import backbone_cost, ensemble_mflops
from chimera.search.rules import SelectionRules
from chimera.search.standings import Judge
from chimera.search.vote import Ballot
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
    passed: dict = field(default_factory=dict)  # the rows that each pass has run on
    left_out: dict = field(default_factory=dict)

    def frozen(self):
        rows = sum(self.rows[:2])
        predictions = lambda trial: Predictions.of_first_rows(self.left_out[trial.task.key])  # noqa: E731
        judge = Judge(PHOTOS, np.zeros(rows, int), np.arange(rows), np.ones(3) / 3, 0, predictions)
        ballot = Ballot(judge, self.settings.part(SelectionRules), self.settings.members)
        return ProbeSources((CHEAP, DEAR), ((0, 255),) * 3, rows), ballot

    def _run(self, task, deadline):
        if not task.genome.probe:
            return super()._run(task, deadline)
        start, taps, fitted = self.now, task.genome.probe.taps, len(task.sample.rows)
        val, test = (
            n if m is None else m
            for n, m in zip(self.rows[1:], vars(task.scored).values(), strict=True)
        )
        end = min(deadline, start + (task.budget.seconds or np.inf))
        if not self._pass(taps, fitted, end):
            self.trials[task.key] = Trial(task, failure="too long")
            return None
        test *= self._pass(taps, min(fitted, self.rows[0]) + val + test, deadline + 4)
        self.now += 0.15 * self._slowness()
        rows = sum(self.rows[:2])
        logits = np.mean([self._logits(tap, rows) for tap in taps], 0)
        own = 1 / (1 + 2 * np.exp(-logits))[:, None]
        values = np.hstack([own, *[(1 - own) / 2] * 2])
        self.left_out[task.key], self.scored[task.key] = values[:fitted], (val, test)
        self.predictions[task.key] = Predictions.of_first_rows(values[self.rows[0] :][:val])
        self.trials[task.key] = Trial(task, -np.log(own).mean(), (0, 0), self.now - start)
        self.now += LOGGING
        return None

    def _pass(self, taps, rows, end):
        for one in deepest(taps):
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
        return [trial for trial in colony.population if trial.task.genome.probe]

    def kinds(self, backbone):
        return [
            trial.task.mutations[0]
            for trial in self.trials.values()
            if trial.task.key.endswith("scout") and trial.task.genome.backbones == [backbone]
        ]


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
    tested = {one for one, rows in device.passed.items() if rows == sum(device.rows)}
    read = [t.task.genome.probe for t in device.complete if t.task.genome.probe]
    assert read and tested == set().union(*(deepest(gene.taps) for gene in read))


def test_a_kind_of_pass_is_tried_where_it_is_cheap_and_spreads_only_if_it_pays():
    device = Frozen(400, margin=lambda tap: 1.5 + (tap.mirrors & 1) - (tap.source.crop < 1), **WEAK)
    voters = device.voters(device.search())
    assert {"hflip", "vflip", "crop", "enlarge"} <= set(device.kinds(CHEAP))
    assert device.kinds(DEAR)[0] == "hflip" and "crop" not in device.kinds(DEAR)
    assert all(tap.mirrors & 1 for tap in taps_of(voters[0].task.genome))


def test_spare_time_goes_to_training_and_the_vote_stays():
    device = Frozen(600, **WEAK)
    colony = device.search()
    assert 0 < len(device.voters(colony)) < len(colony.population) and device.now > 0.92 * 600


def test_read_outs_make_way_where_training_is_clearly_better():
    device = Frozen(180, curve=lambda genome: learning(0.02, 100), margin=lambda tap: 0.3)
    assert not device.voters(device.search())
    assert {one.backbone for one in device.passed} == {CHEAP}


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
