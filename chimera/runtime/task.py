"""What a model is asked to predict, and from images of which shape."""

from dataclasses import dataclass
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

    @property
    def classifies(self) -> bool:
        return self.kind == "classification"

    def encode(self, targets: Array) -> Array:
        """Targets as a network learns them."""
        return targets if self.classifies else (targets - self.centre) / np.array(self.scale)

    def decode(self, outputs: Array) -> Array:
        """A network's outputs as probabilities, or as values in the target's unit."""
        return softmax(outputs) if self.classifies else outputs * np.array(self.scale) + self.centre

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Task":
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        return cls(**fields)
