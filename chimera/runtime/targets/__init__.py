"""What can be predicted. A further kind of target is one file here, and one entry below."""

from .base import Target
from .classes import Classes
from .labels import Labels
from .numbers import Numbers
from .regions import Regions

TARGETS: dict[str, type[Target]] = {
    "classification": Classes,
    "regression": Numbers,
    "multilabel": Labels,
    "segmentation": Regions,
}

__all__ = ["TARGETS", "Classes", "Labels", "Numbers", "Regions", "Target"]
