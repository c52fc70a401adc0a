"""Every image of a job, with a prediction from a model that never saw its label."""

from dataclasses import dataclass

import numpy as np

from chimera.core.predictions import Predictions
from chimera.data.dataset import SPLITS
from chimera.data.manifest import Manifest
from chimera.errors import InputError
from chimera.metrics import scores
from chimera.reports.contents import Picture
from chimera.results.published import Published
from chimera.results.short_of_time import SHORT_OF_TIME
from chimera.runtime.targets import Target
from chimera.runtime.votes import Array
from chimera.search.scorer import Scorer
from chimera.store.models import read_predictions

_MANY_LABELS, _MANY_MISTAKES = 0.03, 1 / 3
_STAND_INS = 5  # probes, where the result has none


@dataclass(frozen=True)
class Review:
    """A verdict on each of a job's images.

    Each array has the manifest's entries. One that has no prediction has a doubt of NaN.
    """

    manifest: Manifest
    target: Target
    targets: Array
    held: Array  # whether it is in the split that the result is scored on
    decided: Array
    doubts: Array
    wrong: Array  # for numbers, the worse half
    uncertainty: Array
    predictions: Array

    @classmethod
    def of(cls, published: Published) -> "Review":
        """Training images have the predictions of probes, which leave out each group in turn."""
        truth, members, votes = published.truth, published.members, published.votes
        if not (manifest := published.manifest):
            raise InputError(
                f"{published.uri} is of a release that did not record its images. Train it again."
            )
        targets, target = np.concatenate([truth.labelled[0], truth.test]), truth.task.target
        scored = manifest.entries("test")[truth.tested(members.test.shape[1])]
        held = np.isin(np.arange(len(targets)), scored if len(scored) else manifest.entries("val"))
        doubts, uncertainty = np.full((2, len(targets)), np.nan)
        blanks = np.zeros_like(targets), doubts, np.zeros_like(held), uncertainty
        predictions = np.full((len(targets), len(truth.task.names)), np.nan)
        review = cls(manifest, target, targets, held, *blanks, predictions)
        for split, opinions in zip(SPLITS[1:], (members.val, members.test), strict=True):
            entries = manifest.entries(split)[: opinions.shape[1]]
            review.fill(entries, votes.combine(opinions))
            uncertainty[entries] = target.uncertainty(votes, opinions)
        if (left_out := out_of_fold(published)) is not None:
            review.fill(np.arange(len(left_out)), left_out)
        return review

    @property
    def known(self) -> Array:
        return np.isfinite(self.doubts)

    def fill(self, entries: Array, predictions: Array) -> None:
        """Record these predictions, for the entries that have none yet."""
        new = ~self.known[entries] & np.isfinite(predictions[:, 0])
        if new.any():
            entries, predicted, target = entries[new], predictions[new], self.target
            errors = target.row_errors(predicted, self.targets[entries])
            self.wrong[entries] = target.failed(errors, target.task.tolerance)
            self.decided[entries], self.predictions[entries] = target.decide(predicted), predicted
            self.doubts[entries] = target.doubt(predicted, self.targets[entries])

    @property
    def many_contradicted(self) -> tuple[int, int] | None:
        """How many labels the model firmly contradicts, and of how many, if that is suspicious.

        Few of a calibrated model's own mistakes are firm ones, and most of the wrong labels are.
        """
        known = self.known
        firm = self.target.contradicts(self.predictions[known], self.targets[known])
        enough = min(_MANY_LABELS * known.sum(), _MANY_MISTAKES * self.wrong.sum())
        return (int(firm.sum()), int(known.sum())) if firm.sum() >= max(enough, 2) else None

    def certainty(self, entry: int) -> str:
        return self.target.certainty(self.predictions[entry]) if self.known[entry] else ""

    def said(self, entry: int) -> str | None:
        return None if np.isnan(self.doubts[entry]) else self.target.text(self.decided[entry])

    def picture(self, entry: int, name: str, file: bytes) -> Picture:
        split = SPLITS[self.manifest.splits[entry]]
        texts = self.target.text(self.targets[entry]), self.said(entry)
        return Picture(
            file,
            *texts,
            float(self.uncertainty[entry]),
            name,
            split,
            bool(self.wrong[entry]),
            self.certainty(entry),
        )


def has_learnt(published: Published) -> bool:
    """Whether a result clearly beats a blind guess, on all images that it predicts unseen."""
    truth, combined = published.truth, published.members.combined(published.votes)
    if truth.task.finds_anomalies:  # good images alone cannot show that
        return True
    predicted, targets = truth.out_of_sample(combined)
    groups = (truth.labelled[1] if "cv" in combined else truth.val_groups)[: len(targets)]
    parts = zip((predicted, targets, groups), truth.on_test(combined["test"]), strict=True)
    predicted, targets, groups = map(np.concatenate, parts)
    scorer = Scorer(truth.task, targets, groups, truth.guess, published.settings.huber_delta)
    rows, blind = np.arange(len(targets)), scores.blind(truth.task, truth.guess, len(targets))
    return scorer.clearly_behind(Predictions(rows, blind), Predictions(rows, predicted))


def caveat(published: Published) -> list[str]:
    """Why a result's doubts about labels say little, if they do."""
    if not has_learnt(published):
        return ["The model is not clearly better than a guess, so it cannot tell a wrong label."]
    rushed = "The job was short of time, so a doubt may be the model's own error."
    return [rushed] * (SHORT_OF_TIME in published.version.tags)


def out_of_fold(published: Published) -> Array | None:
    """The labelled rows' predictions by the members that have such, or by the best others."""
    pairs = zip(published.members.left_out, published.votes.shares, strict=True)
    if not (readers := [(values, share) for values, share in pairs if values is not None]):
        others = [c for c in published.candidates if "cv_loss" in c.metrics]
        best = sorted(others, key=lambda c: c.metrics["cv_loss"])[:_STAND_INS]
        readers = [(read_predictions(published.run.client, c.model_id)["cv"], 1) for c in best]
    if not readers:
        return None
    rows = min(len(values) for values, _ in readers)
    return np.average([values[:rows] for values, _ in readers], 0, [share for _, share in readers])
