"""Combine the members' predictions: probabilities, or values for regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Votes:
    """How an ensemble combines its members.

    `weights` is members x outputs. `confusions[m, p, t]` is P(true t | member m predicts p).
    """

    weights: Array
    confusions: Array | None = None
    temperature: float = 1.0

    def opinions(self, predictions: Array) -> Array:
        """The members x rows x outputs predictions, each after its confusion matrix if any."""
        return predictions if self.confusions is None else predictions @ self.confusions

    def average(self, values: Array) -> Array:
        """Member by member, since with many classes a weighted copy of all would be large."""
        pixels = values[0].shape[-1] // self.weights.shape[1]  # a row may have several's outputs
        weights = np.tile(self.weights, max(pixels, 1))
        total = values[0] * weights[0]
        for member in range(1, len(values)):
            total += values[member] * weights[member]
        return total / weights.sum(0)

    def combine(self, predictions: Array) -> Array:
        combined = self.average(self.opinions(predictions))
        return combined if self.temperature == 1 else temper(combined, self.temperature)

    @property
    def shares(self) -> list[float]:
        """Each member's part of the vote."""
        return (self.weights.sum(1) / self.weights.sum()).tolist()

    @property
    def fractions(self) -> Array:
        """The weights as members x 1 x outputs, which sum to 1 over the members."""
        return (self.weights / self.weights.sum(0))[:, None]

    def to_dict(self) -> dict[str, Any]:
        return {
            "weights": self.weights.tolist(),
            "confusions": None if self.confusions is None else self.confusions.tolist(),
            "temperature": self.temperature,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Votes":
        confusions = None if stored["confusions"] is None else np.array(stored["confusions"])
        return cls(np.array(stored["weights"]), confusions, stored["temperature"])


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def temper(probabilities: Array, temperature: float) -> Array:
    """Sharpen (below 1) or flatten (above 1) probabilities; the order of the classes stays."""
    return softmax(np.log(probabilities + TINY) / temperature)
