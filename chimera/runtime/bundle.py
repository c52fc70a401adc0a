"""The stored form of a model: one JSON file, and one safetensors file for each member."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .backbones import Backbone
from .genome import Genome
from .task import Task
from .votes import Array, Votes

FORMAT = 3  # of all that a store holds; each release that changes any of it takes the next
PREDICTIONS = "predictions.npz"  # a candidate has them at the top of its model's folder
TRAINED = "trained.npy"  # the hashes of the training images, which never leave the store
PARAMETERS = ("novelty", "interval", "mask")  # of a served model; each adds columns if it is true
NO_WEIGHTS = (
    "This candidate was rejected, and its weights were dropped to keep the disk budget or to free "
    "space. Its genome, metrics and predictions remain. A larger --disk-budget keeps more."
)


def weights_file(member: int) -> str:
    return f"member-{member}.safetensors"


def lost_its_weights(folder: Path) -> bool:
    """Whether this is the bundle of a candidate whose weights were dropped."""
    return (folder / "../.." / PREDICTIONS).exists() and not (folder / weights_file(0)).exists()


@dataclass(frozen=True)
class Bundle:
    """A candidate is a bundle of one."""

    task: Task
    genomes: tuple[Genome, ...]
    votes: Votes
    trained: Array | None = field(default=None, compare=False)  # the training images' hashes

    @property
    def backbones(self) -> list[Backbone]:
        """A result holds their files. A candidate leaves them to its store."""
        by_digest = {
            backbone.digest: backbone for genome in self.genomes for backbone in genome.backbones
        }
        return list(by_digest.values())

    def save(self, folder: Path) -> None:
        stored = {
            "format": FORMAT,
            "task": vars(self.task),
            "genomes": [genome.to_dict() for genome in self.genomes],
            "votes": self.votes.to_dict(),
        }
        (folder / "model.json").write_text(json.dumps(stored), encoding="utf-8")
        if self.trained is not None:
            np.save(folder / TRAINED, self.trained)

    @classmethod
    def load(cls, folder: Path) -> "Bundle":
        stored = json.loads((folder / "model.json").read_bytes())
        if stored["format"] > FORMAT:
            raise ValueError(f"this model has format {stored['format']}; upgrade Chimera")
        genomes = tuple(map(Genome.from_dict, stored["genomes"]))
        trained = np.load(file) if (file := folder / TRAINED).exists() else None
        task, votes = Task.from_dict(stored["task"]), Votes.from_dict(stored["votes"])
        return cls(task, genomes, votes, trained)
