"""A result's operating points: where to cut one class's scores, and the rates that follow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from chimera.metrics.operating import Cut, rates, threshold_for
from chimera.reports.contents import CutRow
from chimera.results.published import Published
from chimera.runtime.votes import Array

CONFIDENCE = 0.8  # as `threshold` has it by default
_USUAL = (("sensitivity", 0.95), ("specificity", 0.95), ("precision", 0.95))
_FOR_ANOMALIES = (("specificity", 0.9), ("specificity", 0.99), ("sensitivity", 0.95))
_MOST_CLASSES = 12
_SCORE_SCALE = 8  # anomaly scores are cut as if they were logits, times this


class Rows(NamedTuple):
    """One class's scores, whether each row has the class, and the rows' groups."""

    scores: Array
    present: Array
    groups: Array

    def rates(self, threshold: float) -> dict[str, float]:
        return (
            rates(self.scores >= threshold, self.present, self.groups) if len(self.scores) else {}
        )


@dataclass(frozen=True)
class ClassScores:
    """The out-of-sample rows that may choose a threshold, and the test rows."""

    choosing: Rows
    test: Rows
    are_probabilities: bool

    @classmethod
    def of(cls, published: Published, at: int) -> "ClassScores":
        truth, task = published.truth, published.truth.task
        predictions = published.members.combined(published.votes)

        def rows(predicted: Array, targets: Array, groups: Array) -> Rows:
            flags = (targets == at if task.classifies else targets[:, at])[: len(predicted)]
            known = np.flatnonzero(np.isfinite(flags))
            scores = task.target.probabilities(predicted)[known, at].astype(float)
            return Rows(scores, flags[known] == 1, groups[known])

        groups = truth.labelled[1] if "cv" in predictions else truth.val_groups
        choosing = rows(*truth.out_of_sample(predictions), groups)
        return cls(choosing, rows(*truth.on_test(predictions["test"])), not task.finds_anomalies)

    def cut(self, rate: str, wanted: float, confidence: float) -> Cut | None:
        scores, present, groups = self.choosing
        if self.are_probabilities:
            return threshold_for(rate, wanted, confidence, scores, present, groups)
        cut = threshold_for(rate, wanted, confidence, expit(scores / _SCORE_SCALE), present, groups)
        return cut and Cut(
            float(_SCORE_SCALE * logit(np.clip(cut[0], 1e-15, 1 - 1e-15))), cut.shown
        )


def usual_cuts(published: Published) -> list[CutRow]:
    """A few operating points for each of the first classes, with their rates on held images."""
    task, rows = published.truth.task, []
    for at, label in enumerate(task.names[:_MOST_CLASSES] if task.kind != "regression" else ()):
        scores = ClassScores.of(published, at)
        held = scores.test if len(scores.test.scores) else scores.choosing
        for rate, wanted in _FOR_ANOMALIES if task.finds_anomalies else _USUAL:
            if cut := scores.cut(rate, wanted, CONFIDENCE):
                rows.append(CutRow(label, rate, wanted, held.rates(cut.threshold), cut.shown))
    return rows
