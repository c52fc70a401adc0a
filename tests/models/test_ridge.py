import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as Reference
from sklearn.metrics import roc_auc_score

from chimera.models.probe.ridge import Ridge, solve


def solver(x, y, groups):
    x, y = map(torch.from_numpy, (x, y))
    return Ridge(x @ x.T, y, groups)


@pytest.mark.parametrize("seed", range(4))
def test_it_agrees_with_fits_that_lack_each_group(seed):
    rng = np.random.default_rng(seed)
    x, groups = rng.normal(size=(60, rng.choice([5, 90]))), rng.integers(25, size=60)
    y = x[:, :2] + rng.normal(0, 0.3, (60, 2))
    ridge = solver(x, y, groups)
    duals, intercept = (part.numpy() for part in ridge.fit(0.7))
    whole = Reference(0.7).fit(x, y)
    assert np.allclose(x @ x.T @ duals + intercept, whole.predict(x))
    for group in np.unique(groups):
        out = groups == group
        fit, found = Reference(0.7).fit(x[~out], y[~out]), ridge.left_out(0.7)[out]
        if out.sum() == 1:  # the slopes are those without it, and the intercept stays
            assert np.allclose(found, x[out] @ fit.coef_.T + whole.intercept_)
        else:  # each row's own small pull on the intercept is undone
            assert np.allclose(found, fit.predict(x[out]), atol=0.15)


def test_an_unknown_target_enters_no_fit():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 9)), rng.normal(size=(40, 3))
    y[:10, 0] = y[30:, 1] = np.nan
    found = solve(*map(torch.from_numpy, (x @ x.T, y)), np.arange(40), [0.7])
    fitted = x @ x.T @ found.duals.numpy() + found.intercept.numpy()
    for column, known in enumerate(np.isfinite(y.T)):
        expected = Reference(0.7).fit(x[known], y[known, column]).predict(x)
        assert np.allclose(fitted[:, column], expected)
        assert np.allclose(found.left_out[~known, column], expected[~known])


def test_a_row_learns_nothing_from_its_twins():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 200)).repeat(3, 0), rng.normal(size=(80, 1)).repeat(3, 0)

    def agreement(groups):
        return np.corrcoef(solver(x, y, groups).left_out(1)[:, 0], y[:, 0])[0, 1]

    assert agreement(np.arange(240)) > 0.99 and abs(agreement(np.arange(240) // 3)) < 0.3


def test_on_noise_a_rare_class_is_not_ranked_last():
    areas = []
    for seed in range(20):
        x, y = np.random.default_rng(seed).normal(size=(100, 50)) / 7, np.arange(100) < 8
        found = solver(x, y[:, None] * 1.0, np.arange(100)).left_out(100)
        areas.append(roc_auc_score(y, found[:, 0]))
    assert np.mean(areas) == pytest.approx(0.5, abs=0.12)
