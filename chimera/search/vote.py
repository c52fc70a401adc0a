"""The vote of the probes so far, and what another one would add to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from chimera.core.trials import Trial
from chimera.metrics import scores
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import TapSet, ordered, taps_of
from chimera.runtime.backbones import Backbone, Pass, Tap, deepest
from chimera.runtime.votes import Array
from chimera.search.blend import read_out_vote
from chimera.search.prices import Prices
from chimera.search.rules import SelectionRules
from chimera.search.standings import Judge


@dataclass(frozen=True)
class Vote:
    """The heaviest member comes first. `losses` are those of `mixed`, row by row."""

    members: tuple[Trial, ...]
    shares: tuple[float, ...]
    mixed: Array
    losses: Array

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    def taps(self) -> TapSet:
        return frozenset[Tap]().union(*(taps_of(member.task.genome) for member in self.members))

    def share_of(self, passes: Sequence[Pass]) -> float:
        """A member's share is spread over its taps."""
        return sum(
            share * float(np.mean([tap.source in passes for tap in taps_of(member.task.genome)]))
            for member, share in zip(self.members, self.shares, strict=True)
        )

    def share_of_backbone(self, backbone: Backbone) -> float:
        return self.share_of([one for one in deepest(self.taps) if one.backbone == backbone])


@dataclass(frozen=True)
class Ballot:
    """Forms votes. Its judge has the labelled rows, and predictions that left each one out."""

    judge: Judge
    rules: SelectionRules
    seats: int

    def vote(self, trials: Sequence[Trial]) -> Vote:
        left_out = np.stack([self.judge.predictions(trial).values for trial in trials])
        if self.seats == 1:
            kept, shares = [int(self._losses(left_out).mean(1).argmin())], np.ones(1)
        else:
            genomes = [trial.task.genome for trial in trials]
            targets = self.judge.targets[: left_out.shape[1]]
            kept, votes = read_out_vote(self.judge.task, genomes, left_out, targets, self.rules)
            kept, shares = kept[: self.seats], np.array(votes.shares[: self.seats])
        shares /= shares.sum()
        mixed = np.tensordot(shares, left_out[kept], 1)
        return Vote(tuple(trials[at] for at in kept), tuple(shares), mixed, self._losses(mixed))

    def payable(self, trials: Sequence[Trial], prices: Prices) -> Vote:
        """Passes go until the rest can be finished, first those that earn least for their time.

        The last one stays, as far fewer test rows still beat no result.
        """
        vote = self.vote(trials)
        while not prices.allow(vote.taps, len(vote.members)):
            options = []
            for one, last in deepest(ordered(vote.taps)).items():
                if rest := [trial for trial in trials if one not in _passes(trial)]:
                    near = [trial for trial in rest if trial in vote.members] or rest
                    harm = self.vote(near).loss - vote.loss
                    options.append((harm / prices.speed.pass_seconds(one, last), rest))
            if not options:
                return self._trimmed(vote, prices)
            trials = min(options, key=lambda option: option[0])[1]
            vote = self.vote(trials)
        return vote

    def _trimmed(self, vote: Vote, prices: Prices) -> Vote:
        seats = [n for n in range(1, len(vote.members)) if prices.allow(vote.taps, n)]
        return replace(self, seats=max(seats, default=1)).vote(vote.members)

    def alone(self, trial: Trial) -> Array:
        return self._losses(self.judge.predictions(trial).values)

    def with_added(self, vote: Vote, trial: Trial) -> Array:
        """The row losses of the vote, if this probe had a say in it."""
        share = 1 if self.seats == 1 else PORTFOLIO.probes.trial_share
        return self._losses((1 - share) * vote.mixed + share * self.judge.predictions(trial).values)

    def _losses(self, predictions: Array) -> Array:
        judge = self.judge
        targets = judge.targets[: predictions.shape[-2]]
        return scores.row_losses(judge.task, predictions, targets, judge.delta)


def _passes(trial: Trial) -> dict[Pass, int]:
    return deepest(taps_of(trial.task.genome))
