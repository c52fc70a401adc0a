import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

from chimera.metrics.operating import RATES, rates, threshold_for


def reached(rate, wanted, confidence, rows, size=1):
    """The share of data sets whose threshold truly has the rate. Subjects have `size` rows."""
    rng, groups, held = np.random.default_rng(0), np.arange(rows) // size, []
    for _ in range(200):
        present = (rng.random(rows // size) < 0.3)[groups]
        shared = rng.normal(size=rows // size)[groups]
        logits = 3 * present + 0.8**0.5 * shared + rng.normal(0, 0.2**0.5, rows)
        cut = threshold_for(rate, wanted, confidence, expit(logits), present, groups).threshold
        found, alarms = norm.sf(logit(cut) - 3), norm.sf(logit(cut))
        true = found, 1 - alarms, 0.3 * found / (0.3 * found + 0.7 * alarms)
        held.append(true[RATES.index(rate)] >= wanted)
    return np.mean(held)


@pytest.mark.parametrize("rate", RATES)
def test_new_rows_reach_the_rate_with_the_confidence(rate):
    half, usual, most = (reached(rate, 0.9, confidence, 600) for confidence in (0.5, 0.8, 0.95))
    assert 0.45 < half < 0.75 < usual < 0.95 and most > max(usual, 0.92)


def test_it_holds_with_few_positives_and_with_several_rows_of_each_subject():
    assert reached("sensitivity", 0.95, 0.8, 40) > 0.75
    assert reached("sensitivity", 0.9, 0.8, 1000, size=10) > 0.75


def test_rates_and_what_cannot_be_reached():
    present, said = np.arange(10) < 4, np.arange(10) < 2
    found = rates(said, present, np.arange(10))
    assert [found[rate] for rate in RATES] == [0.5, 1, 1]
    assert found["precision_rows"] == 2 and found["precision_low"] < 0.5
    alone = np.arange(10)
    for rate in RATES:
        assert threshold_for(rate, 0.5, 0.8, 1.0 * present, present, alone) == (0.5, True)
        assert threshold_for(rate, 0.9, 0.8, 1.0 * present, present, alone) == (0.5, False)
    assert threshold_for("precision", 0.9, 0.8, alone / 10, present, alone) is None
    assert threshold_for("sensitivity", 0.9, 0.8, alone[4:] / 10, present[4:], alone[4:]) is None
