"""The table of a search: its candidates' out-of-sample predictions, and their ensemble so far."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from chimera.core.predictions import Predictions, shared
from chimera.core.trials import Trial
from chimera.search.rules import SelectionRules
from chimera.search.scorer import Scorer
from chimera.search.selection import Entry, Selection, select

_POOR = 0.2  # above this share of a blind guess's loss, something may be left to learn


@dataclass
class Table:
    """Compares any trials, and keeps an ensemble of those that were added."""

    scorer: Scorer
    predictions: Callable[[Trial], Predictions]
    rules: SelectionRules
    most_members: int
    by_contribution: bool = True
    members: list[Trial] = field(default_factory=list)  # of the ensemble, the heaviest first
    _entries: list[tuple[Trial, Entry]] = field(default_factory=list)
    _selection: Selection | None = None

    def add(self, trials: Iterable[Trial], trusted: bool) -> None:
        """Select again with these. Untrusted ones that are not chosen are then forgotten."""
        new = [(t, Entry(t.task.genome, self.predictions(t), trusted)) for t in trials if t.ok]
        if not new:
            return
        known = self._entries + new
        selection = select([e for _, e in known], self.scorer, self.rules, self.most_members)
        self._selection, self.members = selection, [known[at][0] for at in selection.members]
        self._entries = [(t, e) for t, e in known if e.trusted or t in self.members]

    def emptied(self) -> "Table":
        return replace(self, members=[], _entries=[], _selection=None)

    @property
    def shares(self) -> list[float]:
        """Each member's part of the ensemble's weight."""
        return self._selection.votes.shares if self._selection else []

    def share(self, kind: str) -> float:
        """The part of the ensemble's weight that one kind of model has."""
        pairs = zip(self.members, self.shares, strict=True)
        return sum(share for trial, share in pairs if trial.task.genome.kind == kind)

    def fitness(self, trial: Trial, weight: float = 0.25) -> float:
        """The ensemble's loss if this trial joined it with this weight. Lower is fitter."""
        predicted = self.predictions(trial)
        if not self._selection or not self.by_contribution or self.most_members == 1:
            return float(self.scorer.losses([predicted])[0])
        rows, (ensemble, values) = shared([self._selection.predictions, predicted])
        mixed = (1 - weight) * ensemble + weight * values
        return float(self.scorer.row_losses(rows, mixed).mean())

    def beats_ensemble(self, trial: Trial) -> bool:
        """Whether this trial alone is clearly better than the ensemble."""
        selection = self._selection
        return not selection or self.scorer.clearly_behind(
            selection.predictions, self.predictions(trial)
        )

    def ranked(self, trials: Sequence[Trial]) -> list[Trial]:
        """Sort trials from the lowest loss, on the rows that all of them have."""
        losses = self.scorer.losses([self.predictions(trial) for trial in trials])
        return [trials[at] for at in losses.argsort(kind="stable")]

    def clearly_behind(self, trial: Trial, rival: Trial) -> bool:
        return self.scorer.clearly_behind(self.predictions(trial), self.predictions(rival))

    def contenders(self, trials: Sequence[Trial]) -> list[Trial]:
        """The best, and then those that chance could have put behind it."""
        ranked = self.ranked(trials)
        return [trial for trial in ranked if not self.clearly_behind(trial, ranked[0])]

    def is_poor(self, trial: Trial) -> bool:
        return self.scorer.relative_loss(self.predictions(trial)) > _POOR
