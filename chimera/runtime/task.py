"""What a model is asked to predict, and from images of which shape."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from .votes import Array, softmax

Kind = Literal["classification", "regression"]


@dataclass(frozen=True)
class Task:
    """`names` are the classes or the targets. Networks learn `(target - centre) / scale`."""

    kind: Kind
    shape: tuple[int, int, int]  # channels, height, width
    names: tuple[str, ...]
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    metric: str | None = None
    balanced: bool = False  # every class weighs the same in a loss, however rare it is
    volumes: bool = False  # several rows share one label and one prediction
    tolerance: float | None = None  # an error up to this counts as within tolerance
    scanner: dict[str, Any] | None = field(default=None, hash=False)  # of simulated CT data

    @property
    def goal(self) -> str:
        """The metric that selection optimises."""
        return self.metric or ("accuracy" if self.classifies else "mae")

    @property
    def classifies(self) -> bool:
        return self.kind == "classification"

    def encode(self, targets: Array) -> Array:
        """Targets as a network learns them."""
        return targets if self.classifies else (targets - self.centre) / np.array(self.scale)

    def decode(self, outputs: Array) -> Array:
        """A network's outputs as probabilities, or as values in the target's unit."""
        return softmax(outputs) if self.classifies else outputs * np.array(self.scale) + self.centre

    def pool(self, predictions: Array, owners: Array) -> Array:
        """From ... x rows x outputs to one row for each volume. `owners` numbers those from 0."""
        sizes = np.bincount(owners)
        if len(sizes) == len(owners):
            return predictions
        ordered = predictions[..., owners.argsort(kind="stable"), :]
        middle = np.mean if self.classifies else np.median
        parts = np.split(ordered, sizes.cumsum()[:-1], axis=-2)
        return np.stack([middle(part, axis=-2) for part in parts], axis=-2)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Task":
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        return cls(**fields)
