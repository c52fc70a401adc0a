"""From a ridge regression's left-out outputs to logits, or to values in the targets' range."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from chimera.runtime.votes import Array

_MOST_LOGIT = 1e4


@dataclass(frozen=True)
class Line:
    gain: Array  # like the others, for each output
    shift: Array
    low: Array
    high: Array

    def __call__(self, outputs: Array) -> Array:
        return (self.gain * outputs + self.shift).clip(self.low, self.high)


def _of_classes(outputs: Array, classes: Array, weights: Array) -> Line:
    """A temperature, and a shift for each class, since a close fit ignores the classes' weights.

    The gain is never negative: on noise, left-out outputs point slightly away from their labels.
    As in Platt scaling, the labels are softened by 1 / (rows + 2).
    """
    rows, count = outputs.shape
    doubt, shares = 1 / (rows + 2), weights[:, None] / weights.sum()
    wanted = (classes[:, None] == np.arange(count)) * (1 - doubt) + doubt / count

    def loss(line: Array) -> tuple[float, Array]:
        logs, shift = log_softmax(line[0] * outputs + line[1:], 1), line[1:]
        slopes = (np.exp(logs) - wanted) * shares
        value = shift @ shift / (2 * rows) - (shares * wanted * logs).sum()
        return value, np.append((slopes * outputs).sum(), slopes.sum(0) + shift / rows)

    start, bounds = np.append(1.0, np.zeros(count)), [(0, None)] + [(None, None)] * count
    options = {"ftol": 1e-6, "maxiter": 30}
    line = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return _to_logits(np.full(count, line[0]), line[1:])


def _of_labels(outputs: Array, flags: Array, weights: Array) -> Line:
    """Platt scaling for each label, on the rows where it is known."""
    present, shares = flags == 1, np.isfinite(flags) * weights[:, None] / weights.sum()
    wanted = np.where(present, 1 - 1 / (present.sum(0) + 2), 1 / ((flags == 0).sum(0) + 2))
    centre = outputs.mean(0)

    def loss(line: Array) -> tuple[float, Array]:
        gain, shift = np.split(line, 2)
        logits = gain * (outputs - centre) + shift
        slopes = (expit(logits) - wanted) * shares
        value = (shares * (np.logaddexp(0, logits) - wanted * logits)).sum()
        return value, np.append((slopes * (outputs - centre)).sum(0), slopes.sum(0))

    count = len(centre)
    start, bounds = np.append(np.ones(count), centre), [(0, None)] * count + [(None, None)] * count
    options = {"ftol": 1e-6, "maxiter": 60}
    optimum = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    gain, shift = np.split(optimum.x, 2)
    return _to_logits(gain, shift - gain * centre)


def _to_logits(gain: Array, shift: Array) -> Line:
    return Line(gain, shift, *np.outer([-1, 1], np.full(len(gain), _MOST_LOGIT)))


def _of_numbers(outputs: Array, values: Array, weights: Array) -> Line:
    """A linear fit overshoots at a natural bound, such as no damage at all."""
    return Line(np.ones(values.shape[1]), np.zeros(values.shape[1]), values.min(0), values.max(0))


CALIBRATIONS: dict[str, Callable[[Array, Array, Array], Line]] = {
    "classification": _of_classes,
    "regression": _of_numbers,
    "multilabel": _of_labels,
}
