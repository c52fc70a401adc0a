"""Every image of a job, with a prediction from a model that never saw its label."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chimera.data.dataset import SPLITS
from chimera.data.manifest import Manifest
from chimera.engine.pool import Pool
from chimera.errors import InputError
from chimera.jobs.result import Published
from chimera.reports.contents import Picture
from chimera.runtime.targets import Target
from chimera.runtime.votes import Array

_STAND_INS = 5  # read-outs, where the result has none


@dataclass(frozen=True)
class Review:
    """Each array has the manifest's entries. What is unknown is NaN."""

    manifest: Manifest
    target: Target
    targets: Array
    predictions: Array
    uncertainty: Array
    held: Array  # whether it is in the split that the result is scored on

    @classmethod
    def of(cls, published: Published) -> "Review":
        """Training images have those of read-outs, which leave out each group in turn."""
        truth, members, votes = published.truth, published.members, published.votes
        if not (manifest := published.manifest):
            raise InputError(
                f"{published.uri} is of a release that recorded no names of images. Train it again."
            )
        targets, target = np.concatenate([truth.labelled[0], truth.test]), truth.task.target
        predictions = np.full((len(targets), len(truth.task.names)), np.nan)
        uncertainty = np.full(len(targets), np.nan)
        if (found := _left_out(published)) is not None:
            predictions[: len(found)] = found
        for split, opinions in zip(SPLITS[1:], (members.val, members.test), strict=True):
            entries = manifest.entries(split)[: opinions.shape[1]]
            predictions[entries] = votes.combine(opinions)
            uncertainty[entries] = target.uncertainty(votes, opinions)
        held = manifest.splits == SPLITS.index("test" if members.test.shape[1] else "val")
        return cls(manifest, target, targets, predictions, uncertainty, held)

    @property
    def known(self) -> Array:
        return np.isfinite(self.predictions[:, 0])

    @cached_property
    def doubts(self) -> Array:
        return np.where(self.known, self.target.doubt(self.predictions, self.targets), np.nan)

    @cached_property
    def wrong(self) -> Array:
        """For numbers, the worse half."""
        found, known = np.zeros(len(self.targets), bool), self.known
        errors = self.target.row_errors(self.predictions[known], self.targets[known])
        found[known] = self.target.failed(errors, self.target.task.tolerance)
        return found

    @cached_property
    def said(self) -> list[str]:
        decided = zip(self.target.decide(self.predictions), self.known, strict=True)
        return [self.target.text(own) if known else "" for own, known in decided]

    def filled(self, predictions: Array) -> "Review":
        """These stand in for the first entries, where those have none."""
        found, missing = self.predictions.copy(), np.flatnonzero(~self.known[: len(predictions)])
        found[missing] = predictions[missing]
        return replace(self, predictions=found)

    def picture(self, entry: int, png: bytes) -> Picture:
        name, split = self.manifest.names[entry], SPLITS[self.manifest.splits[entry]]
        texts = self.target.text(self.targets[entry]), self.said[entry]
        return Picture(png, *texts, float(self.uncertainty[entry]), name, split)


def _left_out(published: Published) -> Array | None:
    found = zip(published.members.left_out, published.votes.shares, strict=True)
    if not (readers := [(own, share) for own, share in found if own is not None]):
        others = [c for c in published.candidates if c.genome.read_out]
        if not (best := sorted(others, key=lambda c: c.metrics["cv_loss"])[:_STAND_INS]):
            return None
        stood_in = Pool.of(published.run.client, best).left_out
        readers = [(own, 1) for own in stood_in if own is not None]
    rows = min(len(own) for own, _ in readers)
    return np.average([own[:rows] for own, _ in readers], 0, [share for _, share in readers])
