import numpy as np
import pytest
from scipy.stats import sem

from chimera.core.predictions import Predictions, shared
from chimera.metrics.paired import paired_difference


def test_independent_rows_have_the_usual_error_and_copies_add_nothing():
    first, second = np.random.default_rng(0).normal(size=(2, 40))
    alone = paired_difference(first, second, np.arange(40))
    assert (alone.mean, alone.error) == pytest.approx(
        ((first - second).mean(), sem(first - second))
    )
    copied = paired_difference(first.repeat(5), second.repeat(5), np.arange(200) // 5)
    assert copied.error == pytest.approx(alone.error)


def test_one_group_does_not_make_a_difference_certain():
    first, second = np.random.default_rng(0).normal(size=(2, 40))
    assert paired_difference(first, second, np.zeros(40)).error == pytest.approx(
        sem(first - second)
    )


def test_predictions_meet_on_their_shared_rows():
    found = [
        Predictions(rows, 10 * rows[:, None]) for rows in map(np.array, ([1, 4, 6], [0, 4, 5, 6]))
    ]
    rows, values = shared(found)
    assert rows.tolist() == [4, 6] and values.tolist() == [[[40], [60]]] * 2
