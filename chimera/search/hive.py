"""The colony of probes: bees edit taps, scouts fly to new passes, and a vote is the fitness."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from chimera.core.seeds import rng_for
from chimera.core.trials import Trial
from chimera.metrics.paired import paired_difference
from chimera.models.portfolio import PORTFOLIO
from chimera.models.probe.space import CHEAP, first_passes, random_taps, taps_of, whole
from chimera.runtime.backbones import Pass, Tap
from chimera.search.colony import Bees, wave
from chimera.search.prices import Prices
from chimera.search.reader import Proposal, Reader
from chimera.search.scouts import Flight, Scouts
from chimera.search.vote import Ballot, Vote

_SIZES = PORTFOLIO.probes


@dataclass(frozen=True)
class _Source:
    trial: Trial
    exhaustion: int = 0


class Hive:
    """`vote` is always one that the time left could finish."""

    def __init__(self, reader: Reader, ballot: Ballot, bees: Bees, key: str) -> None:
        self._reader, self._ballot, self._bees, self._key = reader, ballot, bees, key
        self._tuning, self._places = reader.course.tuning, bees.population or _SIZES.colony
        self._scouts = Scouts(reader.task, reader.course.space, ballot)
        self._sources: list[_Source] = []
        self.vote: Vote | None = None
        self.accepted: set[str] = set()

    def audition(self, coarse: bool) -> None:
        """The first backbone alone, at a smaller side than usual only if it may be `coarse`."""
        first, *others = self._reader.readable.backbones
        passes, name = first_passes(first, self._reader.task), f"{self._key}/backbone1"
        self._start(
            name, passes if coarse else passes[:1], self._tuning.race_share if others else 1
        )

    def start(self) -> Iterator[None]:
        """The other backbones, each as large as the time allows, and then all of them joined."""
        reader = self._reader
        for number, backbone in enumerate(reader.readable.backbones[1:], 2):
            self._start(f"{self._key}/backbone{number}", first_passes(backbone, reader.task), 1)
            yield
        joined = frozenset[Tap]().union(*self._scouts.stock)
        for number, taps in enumerate([joined, *map(frozenset, reader.readable.logged)], 1):
            prices = reader.prices(name := f"{self._key}/start{number}")
            if reader.affords(taps, prices, slack := self._slack(prices)):
                self._enter(reader.solve([Proposal(name, taps, "start")], slack), name)
                yield

    def evolve(self, spare: float) -> Iterator[None]:
        """Ends when nothing promises a gain, if so many seconds would be left for other work."""
        bees, reader, iteration, idle = self._bees, self._reader, 0, 0
        limit = _SIZES.patience if bees.exhaustion_limit is None else bees.exhaustion_limit
        while self.vote and iteration != bees.iterations and idle <= limit:
            if bees.target_loss is not None and self.vote.loss <= bees.target_loss:
                return
            iteration, tried = iteration + 1, len(reader.tried)
            prices = self._settled(self.vote, name := f"{self._key}/iter{iteration}")
            flights, slack = self._flights(self.vote, prices, name), self._slack(prices)
            promising = [flight for flight in flights if flight.promise >= _SIZES.least_gain]
            self._sources = [source for source in self._sources if source.exhaustion <= limit]
            if slack < prices.per_solve or not (promising or self._sources or slack < spare):
                return
            if flights := promising or flights * (not self._sources):
                self._scout(flights[0], f"{name}/scout", slack)
                yield
            self._sources = self._sources or list(map(_Source, self.vote.members[: self._places]))
            self._forage(self.vote, name)
            yield
            idle = 0 if len(reader.tried) > tried else idle + 1

    def _settled(self, vote: Vote, name: str) -> Prices:
        """The vote's passes run on the test rows while there is still twice the time for that."""
        prices = self._reader.prices(name)
        if self._slack(prices) >= prices.to_finish(vote.taps, 0):
            return prices
        owing = (m for m in vote.members if prices.to_finish(taps_of(m.task.genome), 0))
        self._reader.finish(list(owing))
        return self._reader.prices(f"{name}/paid")

    def _slack(self, prices: Prices) -> float:
        """The seconds that the vote does not need, even with one more member."""
        vote = self.vote
        return prices.left - (prices.to_finish(vote.taps, len(vote.members) + 1) if vote else 0)

    def _start(self, name: str, passes: Sequence[Pass], share: float) -> None:
        reader, prices = self._reader, self._reader.prices(name)
        slack, part = self._slack(prices), replace(prices, left=share * prices.left)
        options = (whole(one, reader.task) for one in passes)
        if taps := next((taps for taps in options if reader.affords(taps, part, slack)), None):
            self._open(Proposal(name, taps, "start"), slack)

    def _open(self, proposal: Proposal, slack: float) -> list[Trial]:
        if trials := self._reader.open(proposal, slack):
            self._scouts.stock[proposal.taps] = trials
        self._enter(trials, proposal.key)
        return trials

    def _enter(self, trials: Sequence[Trial], name: str) -> None:
        self._revise(trials, name)
        sources = [*self._sources, *map(_Source, trials)]
        self._sources = sorted(sources, key=self._cost)[: self._places]

    def _revise(self, trials: Sequence[Trial], name: str) -> None:
        """Each pass's first trials stay eligible, since the vote may have to shed a pass."""
        firsts = (trial for found in self._scouts.stock.values() for trial in found)
        known = (*(self.vote.members if self.vote else ()), *trials, *firsts)
        if eligible := list({trial.task.key: trial for trial in known}.values()):
            self.vote = self._ballot.payable(eligible, self._reader.prices(f"{name}/vote"))

    def _cost(self, source: _Source) -> float:
        """The inverse of fitness: the vote's loss with this probe added."""
        if not self.vote or not self._tuning.contribution:
            return float(self._ballot.alone(source.trial).mean())
        return float(self._ballot.with_added(self.vote, source.trial).mean())

    def _flights(self, vote: Vote, prices: Prices, name: str) -> list[Flight]:
        slack, flights = self._slack(prices), self._scouts.flights(vote, prices)
        flights = [f for f in flights if self._reader.affords(f.taps, prices, slack)]
        if self._tuning.bees:
            return flights
        rng_for(self._bees.seed, name).shuffle(flights)
        return [replace(flight, promise=1) for flight in flights]

    def _scout(self, flight: Flight, name: str, slack: float) -> None:
        parent = self._scouts.stock[flight.origin][0].task.key
        trials = self._open(Proposal(name, flight.taps, flight.kind, parent), slack)
        self._scouts.report(flight, trials)
        if self.vote and any(trial in self.vote.members for trial in trials):
            self.accepted.add(name)

    def _forage(self, vote: Vote, name: str) -> None:
        """An employed bee for each source, and as many onlookers. They fly as one wave."""
        prices, costs = self._reader.prices(f"{name}/bees"), list(map(self._cost, self._sources))
        bees = wave(costs, self._bees, name)
        bees = bees[: int(min(max(self._slack(prices) / prices.per_solve, 0), len(bees)))]
        children = filter(None, (self._child(key, place) for key, place in bees))
        trials = {trial.task.key: trial for trial in self._reader.solve(list(children))}
        for key, place in bees:
            self._contest(vote, place, trials.get(key))
        self._revise(list(trials.values()), f"{name}/bees")

    def _child(self, key: str, place: int) -> Proposal | None:
        """Each kind of mutation has one draw, until a child is new."""
        rng, stock = rng_for(self._bees.seed, key), list(self._scouts.stock)
        if not stock:
            return None
        if not self._tuning.bees:
            return Proposal(key, random_taps(stock, rng), "start")
        parent = self._sources[place].trial.task
        for kind in rng.sample(list(CHEAP), len(CHEAP)):
            if self._reader.wants(taps := CHEAP[kind](taps_of(parent.genome), stock, rng)):
                return Proposal(key, taps, kind, parent.key)
        return None

    def _contest(self, vote: Vote, place: int, trial: Trial | None) -> None:
        """A fitter child takes the place, but only a clear gain for the vote is a discovery."""
        held = self._sources[place]
        held = self._sources[place] = replace(held, exhaustion=held.exhaustion + 1)
        if not trial or self._cost(child := replace(held, trial=trial)) >= self._cost(held):
            return
        self.accepted.add(trial.task.key)
        losses = self._ballot.with_added(vote, trial)
        gain = paired_difference(vote.losses, losses, self._ballot.judge.groups[: len(losses)])
        self._sources[place] = _Source(trial) if gain.beyond(self._tuning.behind) else child
