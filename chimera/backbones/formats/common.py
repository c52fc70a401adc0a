"""What the formats share: a built model, what it reads, and how its weights are filled in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat, PositiveFloat, PositiveInt

from chimera.errors import InputError
from chimera.runtime.backbones import Library
from chimera.runtime.memory import ran_out
from chimera.runtime.trunks import Weights

CONFIG, CLIP_CONFIG = "config.json", "open_clip_config.json"


class Inputs(BaseModel):
    """What a model reads, as timm writes it. The normalisation is ImageNet's by default."""

    input_size: tuple[PositiveInt, PositiveInt, PositiveInt] = (3, 224, 224)
    mean: tuple[FiniteFloat, ...] = Field(default=(0.485, 0.456, 0.406), min_length=1)
    std: tuple[PositiveFloat, ...] = Field(default=(0.229, 0.224, 0.225), min_length=1)
    license: str | None = None


@dataclass(frozen=True)
class Built:
    """A model with its weights, and what `libraries.create` needs to build it again."""

    model: Any
    library: Library
    architecture: str
    arguments: dict[str, Any]
    inputs: Inputs


@contextmanager
def building(name: str, library: str) -> Iterator[None]:
    """A config that does not suit its library can fail in any way."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or ran_out(error):
            raise
        reason = " ".join(str(error).split()).rstrip(".")[:300]
        reason = f"it does not know {reason}" if isinstance(error, KeyError) else reason
        raise InputError(f"{library} cannot build {name}: {reason}.") from error


def fill(name: str, model: Any, stored: Weights, spare: tuple[str, ...], advice: str = "") -> None:
    """Any tensor that is left over, but for the `spare` ones, means that it is another network."""
    wanted = model.state_dict()
    misfits = [key for key in wanted if key not in stored or stored[key].shape != wanted[key].shape]
    misfits += [key for key in stored if key not in wanted and not key.startswith(spare)]
    if misfits := [key for key in misfits if "num_batches" not in key]:
        raise InputError(
            f"The weights of {name} do not fit its architecture, first at {misfits[0]!r}.{advice}"
        )
    model.load_state_dict(stored, strict=False)
