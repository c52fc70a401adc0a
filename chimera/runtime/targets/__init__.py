"""What can be predicted. A further kind of target is one file here, and one entry below."""

from .anomalies import Anomalies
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
    "anomaly": Anomalies,
}

__all__ = ["TARGETS", "Anomalies", "Classes", "Labels", "Numbers", "Regions", "Target"]
