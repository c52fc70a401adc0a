"""What a worker needs of the settings."""

from dataclasses import dataclass

from chimera.core.tuning import Tuning


@dataclass(frozen=True)
class Training:
    seed: int
    device: str
    limit_seconds: float | None
    huber_delta: float
    batch_size: int | None
    max_epochs: int
    patience: int
    schedule: str | None
    learning_rate: float | None
    min_lr: float
    max_lr: float
    tuning: Tuning
