"""The review page: one file on which a person confirms, relabels, adds or excludes images."""

from collections.abc import Sequence
from dataclasses import dataclass

from chimera.data.readers.corrections import Correction
from chimera.reports.templates import embedded, template
from chimera.runtime.targets.anomalies import ANOMALOUS, NORMAL
from chimera.runtime.task import Task


@dataclass(frozen=True)
class Card:
    """One image to judge."""

    input: str
    split: str
    label: str | None  # None for an unlabelled image
    answer: str
    certainty: str
    picture: bytes
    glow: bytes  # the map of evidence, which is transparent where there is none


def render(
    model: str,
    run_id: str,
    task: Task,
    cards: Sequence[Card],
    earlier: Sequence[Correction],
    notes: Sequence[str],
) -> str:
    """The saved file also has the `earlier` corrections, so that one file serves every round."""
    data = {
        "store": f"chimera-review-{run_id}",
        "kind": task.kind,
        "names": (NORMAL, ANOMALOUS) if task.finds_anomalies else task.names,
        "cards": [
            vars(card) | {"picture": embedded(card.picture), "glow": embedded(card.glow)}
            for card in cards
        ],
        "earlier": [[row.input, row.label, row.action, row.group] for row in earlier],
    }
    return template("review.html").render(model=model, data=data, notes=notes)
