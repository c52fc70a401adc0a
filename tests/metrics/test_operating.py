import numpy as np
import pytest

from chimera.metrics.operating import RATES, rates, threshold_for


@pytest.mark.parametrize("rate", RATES)
def test_new_rows_reach_the_rate_on_average(rate):
    rng, reached = np.random.default_rng(0), []
    for _ in range(150):
        present = rng.random((2, 200)) < 0.3
        old, new = rng.normal(2.5 * present).astype(np.float32)
        said = new >= threshold_for(rate, 0.9, old, present[0])
        rows = {"sensitivity": present[1], "specificity": ~present[1], "precision": said}[rate]
        reached.append((said == present[1])[rows].mean())
    assert 0.89 < np.mean(reached) < 0.94


def test_rates_and_what_cannot_be_reached():
    present, said = np.arange(10) < 4, np.arange(10) < 2
    found = rates(said, present, np.arange(10))
    assert [found[rate] for rate in RATES] == [0.5, 1, 1]
    assert found["precision_rows"] == 2 and found["precision_low"] < 0.5
    assert [threshold_for(rate, 0.9, 1.0 * present, present) for rate in RATES] == [0.5] * 3
    assert threshold_for("precision", 0.9, np.arange(10.0), present) is None
    assert threshold_for("sensitivity", 0.9, np.arange(6.0), present[4:]) is None
