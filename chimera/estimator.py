"""Gaggle as scikit-learn estimators."""

import math
import time
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from chimera.config import load_settings
from chimera.data.labels import as_classes
from chimera.data.load import decode_all
from chimera.data.options import Reading
from chimera.data.readers.arrays import Part, list_parts, one_item
from chimera.errors import InputError, Interrupted
from chimera.job.naming import named
from chimera.job.recipes.gaggle import GAGGLE
from chimera.job.run import run_job
from chimera.runtime.images import Array
from chimera.runtime.pyfunc import Predictor
from chimera.store.pickles import files_of_pickled, model_files, predictor_from
from chimera.training.device import host_undisturbed


class _Gaggle(BaseEstimator):
    def __init__(
        self,
        time_limit: float | str | None = "auto",
        *,
        start: str | list[str] | None = None,
        metric: str | None = None,
        image_shape: tuple[int, ...] | None = None,
        name: str = "estimator",
        random_state: int | np.random.RandomState | None = 0,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.time_limit = time_limit
        self.start = start
        self.metric = metric
        self.image_shape = image_shape
        self.name = name
        self.random_state = random_state
        self.settings = settings

    def _images(self, X: Any) -> Array:
        if isinstance(X, list | tuple) or getattr(X, "dtype", None) == np.dtype(object):
            X = list(X)
            if len(shapes := list(dict.fromkeys(map(np.shape, X)))) > 1:
                raise InputError(
                    f"The images in X differ in size, such as {shapes[0]} and {shapes[1]}. Resize "
                    "them to one size, or save them as files for `chimera gaggle`, which does."
                )
        images = np.asarray(X)
        if images.dtype.kind not in "buif":
            raise InputError("X must be an array of numbers, with one image in each row.")
        if images.ndim != 2:
            return images
        side = math.isqrt(images.shape[1])
        if math.prod(shape := self.image_shape or (side, side)) != images.shape[1]:
            raise InputError(f"Rows of {images.shape[1]} values need a matching image_shape.")
        return images.reshape(len(images), *shape)

    @host_undisturbed()
    def _fit(self, X: Any, labels: Array, groups: Any, task: str) -> Self:
        started = time.monotonic()
        check_consistent_length(X, labels, groups)
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        given = {"time_limit": self.time_limit, "from": self.start, "metric": self.metric}
        given |= {
            "name": self.name,
            "seed": int(seed),
            "data": "arrays",
            "task": task,
            "test_share": 0,
        }
        given |= {"figures": False}
        settings = load_settings(given | (self.settings or {}))
        listing = list_parts([Part("X", "train", self._images(X), labels)], (), settings.dims)
        listing = replace(listing, groups=None if groups is None else np.asarray(groups))
        source = decode_all(listing, settings.part(Reading))
        try:
            result = run_job(GAGGLE, source, named(settings, source), started)
        except Interrupted as error:  # scikit-learn would take an error for one failed fold
            raise KeyboardInterrupt from error
        self.model_uri_, self.metrics_ = result.model_uri, result.metrics
        self._files = model_files(result.model_uri)
        self.__dict__.pop("_predictor", None)  # that of an earlier fit
        return self

    @cached_property
    def _predictor(self) -> Predictor:
        with torch.random.fork_rng([]):  # its layers draw weights before they get their own
            return predictor_from(self._files)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's stored files, and none of the objects made from them."""
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_predictor"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_predictor" in state:
            state["_files"] = files_of_pickled(state.pop("_predictor"))
        super().__setstate__(state)

    def _combined(self, X: Any) -> Array:
        check_is_fitted(self, "model_uri_")
        bundle = self._predictor.bundle
        images = (self._predictor.conformed(one_item(x, bundle.task.dims)) for x in self._images(X))
        return bundle.votes.combine(self._predictor.opinions(images))


class GaggleClassifier(ClassifierMixin, _Gaggle):
    """Runs `chimera gaggle` on images in memory. docs/serving.md describes the parameters."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Search for a model. No group is divided between training and validation.

        Several columns of 1, 0 and NaN for unknown are several labels.
        """
        if np.ndim(y) == 2 and np.shape(y)[1] > 1:
            self.classes_ = self._columns = np.arange(np.shape(y)[1])
            return self._fit(X, np.asarray(y), groups, "multilabel")
        check_classification_targets(y := column_or_1d(y))
        self.classes_ = np.unique(y)
        self._columns = as_classes(self.classes_, ())[1]  # the model sorts 2 before 10
        return self._fit(X, y, groups, "classification")

    def predict_proba(self, X: Any) -> Array:
        combined = self._combined(X)
        return self._predictor.bundle.task.target.probabilities(combined)[:, self._columns]

    def predict(self, X: Any) -> Array:
        combined, task = self._combined(X), self._predictor.bundle.task
        decided = task.target.decide(combined)
        return self.classes_[self._columns.argsort()[decided]] if task.classifies else decided


class GaggleRegressor(RegressorMixin, _Gaggle):
    """Runs `chimera gaggle` on images in memory. docs/serving.md describes the parameters."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Search for a model. No group is divided between training and validation."""
        targets = np.asarray(y, float)
        self._target_shape = targets.shape[1:]
        return self._fit(X, targets, groups, "regression")

    def predict(self, X: Any) -> Array:
        values = self._combined(X)
        return values.reshape(len(values), *self._target_shape)
