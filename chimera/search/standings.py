"""Who leads a race, and who stays in it. Losses meet only on the rows that both sides have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from chimera.core.predictions import Predictions, shared
from chimera.core.tasks import Fit, Solve
from chimera.core.trials import Trial
from chimera.core.tuning import Tuning
from chimera.metrics import scores
from chimera.metrics.paired import Difference, paired_difference
from chimera.models.network.families import kind_of
from chimera.runtime.genome import Genome
from chimera.runtime.task import Task
from chimera.runtime.votes import TINY, Array


@dataclass(frozen=True)
class Judge:
    """Holds the validation rows that a search may score."""

    task: Task
    targets: Array
    groups: Array
    guess: Array
    delta: float
    predictions: Callable[[Trial], Predictions]

    def losses(self, trials: Sequence[Trial]) -> tuple[Array, Array]:
        """The rows that all have, and each one's losses there."""
        rows, values = shared([self.predictions(trial) for trial in trials])
        return rows, self._row_losses(values, rows)

    def _row_losses(self, values: Array, rows: Array) -> Array:
        return scores.row_losses(self.task, values, self.targets[rows], self.delta)

    def lead(self, trial: Trial, over: Trial) -> Difference:
        rows, (own, other) = self.losses([trial, over])
        return paired_difference(other, own, self.groups[rows])

    def unlearnt(self, trial: Trial) -> float:
        """Its loss, as a share of a blind guess's."""
        rows, [own] = self.losses([trial])
        blind = self._row_losses(scores.blind(self.task, self.guess, len(rows)), rows)
        return float(own.mean() / (blind.mean() + TINY))


class Examiner(Judge):
    """Its targets have the form of predictions, as a teacher's answers do."""

    def _row_losses(self, values: Array, rows: Array) -> Array:
        return self.task.target.divergences(values, self.targets[rows], self.delta)


@dataclass(frozen=True)
class Entrant:
    """A line of networks, by its latest trial."""

    trial: Trial
    before: Trial | None = None  # the same line, a rung earlier
    patient: bool = False
    default: bool = False
    exhaustion: int = 0
    origin: str | None = None  # the checkpoint that it began with, if that saw none of this data
    favourite: bool = False

    @property
    def genome(self) -> Genome:
        return self.trial.task.genome

    @property
    def key(self) -> str:
        return self.trial.task.key

    @property
    def has_curve(self) -> bool:
        """A frozen network has yet to show what training would make of it."""
        return self.before is not None and not isinstance(self.trial.task, Solve)


class Standings:
    """The leader has the least loss. `ranked` is by outlook, which also credits a steep curve."""

    def __init__(self, field: Sequence[Entrant], judge: Judge, tuning: Tuning) -> None:
        self._judge, self._tuning = judge, tuning
        means = judge.losses([entrant.trial for entrant in field])[1].mean(1)
        self.leader = field[int(means.argmin())]
        self._to_come = {entrant.key: self._expected_fall(entrant) for entrant in field}
        self.outlook = {e.key: m * self._to_come[e.key] for e, m in zip(field, means, strict=True)}
        self.ranked = sorted(field, key=lambda entrant: self.outlook[entrant.key])
        self._unlearnt = judge.unlearnt(self.leader.trial)
        self._favourite = next((entrant for entrant in field if entrant.favourite), None)

    def _expected_fall(self, entrant: Entrant) -> float:
        """The share of its loss that would be left if its last clear gain went on."""
        if entrant.before is None:
            return 1.0
        now = self._judge.losses([entrant.trial, entrant.before])[1][0].mean() + TINY
        gain = self._judge.lead(entrant.trial, entrant.before).beyond(self._tuning.behind)
        return float(now / (now + gain)) ** self._tuning.horizon

    def behind(self, entrant: Entrant) -> bool:
        return self._judge.lead(self.leader.trial, entrant.trial).beyond(self._tuning.behind) > 0

    def _rising(self, entrant: Entrant) -> bool:
        return self.outlook[entrant.key] < self.outlook[self.leader.key]

    @property
    def _suspect(self) -> bool:
        """A poor leader that is not known as a slow starter may have found only a shortcut."""
        return self._unlearnt > self._tuning.poor and not self.leader.patient

    def _waits(self, entrant: Entrant) -> bool:
        """Brief trials flatter shallow and frozen networks, so some keep their place regardless."""
        if entrant.favourite:
            return True
        kind = kind_of(entrant.genome)
        first = next(other for other in self.ranked if kind_of(other.genome) is kind)
        if entrant is first and not (entrant.has_curve and self._is_out(entrant)):
            return True
        if entrant.default and self._unlearnt > self._tuning.poor:
            return True
        return entrant.patient and (self._suspect or not entrant.has_curve)

    def _is_out(self, entrant: Entrant) -> bool:
        return self.behind(entrant) and not self._rising(entrant)

    def survivors(self, places: int) -> list[Entrant]:
        """In the order of `ranked`. Those who wait for their curves may exceed the places."""
        kept = {
            self.leader.key,
            *(e.key for e in self.ranked if self._tuning.patience and self._waits(e)),
        }
        for entrant in self.ranked:
            if len(kept) < places and (self._suspect or not self._is_out(entrant)):
                kept.add(entrant.key)
        return [entrant for entrant in self.ranked if entrant.key in kept]

    @property
    def settled(self) -> bool:
        """The default leads and clearly still gains, so training pays more than searching."""
        others = (e for e in self.ranked if kind_of(e.genome) is not kind_of(self.leader.genome))
        return (
            self.leader.default
            and self.ranked[0] is self.leader
            and self._to_come[self.leader.key] < 1
            and not any(map(self._waits, others))
        )

    def overtaker(self, rows: int) -> Entrant | None:
        """The default, if a leader of its own family has only a head start on so many rows.

        Trials of under an epoch favour what is cheap. A lead there says nothing of the long
        training, unless it is more than the default gained in its last rung.
        """
        default = next((e for e in self.ranked if e.default and e is not self.leader), None)
        if not default or not default.before or not self._tuning.patience or self._favourite:
            return None
        task = default.trial.task
        brief = isinstance(task, Fit) and task.budget.steps * task.budget.batch < rows
        related = kind_of(default.genome) is kind_of(self.leader.genome)
        gain = self._judge.lead(default.trial, default.before).beyond(self._tuning.behind)
        near = self._judge.lead(self.leader.trial, default.trial).mean < gain
        return default if brief and related and near else None

    def undecided(self) -> list[Entrant]:
        """Who needs a longer rung: nobody, the leader and a challenger, or the default alone.

        A poor leader that has stopped gaining has nothing more to show. The default, on a
        plateau of its own, may have.
        """
        if not self._tuning.patience:
            return []
        leader, poor = self.leader, self._tuning.poor
        if favourite := self._favourite:
            return [leader, favourite] if self._is_upset(favourite) else []
        others = [entrant for entrant in self.ranked if entrant is not leader]
        if rising := next(filter(self._rising, others), None):
            return [leader, rising]
        if self._unlearnt * self._to_come[leader.key] <= poor:
            return []
        slow = [e for e in others if e.default] or [
            e for e in others if e.patient and self._suspect
        ]
        if not slow:
            return []
        stalled = self._to_come[leader.key] == self._to_come[slow[0].key] == 1
        related = kind_of(leader.genome) is kind_of(slow[0].genome)
        near = self._judge.unlearnt(slow[0].trial) - self._unlearnt < poor
        return [slow[0]] if stalled and (related or near) else [leader, slow[0]]

    def _is_upset(self, favourite: Entrant) -> bool:
        return self._judge.lead(self.leader.trial, favourite.trial).beyond(self._tuning.ahead) > 0

    def contenders(self) -> list[Entrant]:
        """The best outlook, and then all that chance could have put behind the leader.

        The steep fall from chance comes only once, and a pretrained network has had it. So while
        such a leader still gains, no curve from scratch overtakes it.
        """
        first, leader = self.ranked[0], self.leader
        if favourite := self._favourite:
            first = leader if self._is_upset(favourite) else favourite
        elif leader.genome.pretrained > first.genome.pretrained and self._to_come[leader.key] < 1:
            first = leader
        return [first, *(e for e in self.ranked if e is not first and not self.behind(e))]
