"""Which images count as good, and the threshold that they give."""

import numpy as np
import pandas as pd
import pytest

from chimera.errors import InputError
from chimera.runtime.task import Task
from tests.helpers import bands, load, write_folders

IMAGES = bands(24)[0]


def anomalous(path, **given):
    data = load(path, **{"task": "anomaly"} | given)
    return int(data.targets.sum()), len(data.targets)


@pytest.mark.parametrize(
    ("folders", "given", "expected"),
    [
        (["."] * 24, {}, (0, 24)),
        (["photos"] * 24, {}, (0, 24)),
        (["train"] * 20 + ["test"] * 4, {}, (0, 20)),
        (["OK"] * 20 + ["dent"] * 4, {}, (4, 24)),
        (["a"] * 12 + ["b"] * 8 + ["c"] * 4, {"normal": ["A", "b"], "task": None}, (4, 24)),
        (["day1"] * 12 + ["day2"] * 12, {"normal": "*"}, (0, 24)),
        (["train/fine"] * 16 + ["test/fine", "test/dent"] * 4, {}, (4, 24)),
        (["train/good"] * 16 + ["test/good", "test/dent"] * 4, {"task": None}, (4, 24)),
    ],
)
def test_folders(tmp_path, folders, given, expected):
    write_folders(tmp_path, IMAGES, folders)
    assert anomalous(tmp_path, **given) == expected


@pytest.mark.parametrize(
    ("folders", "given", "message"),
    [
        (["."] * 24, {"task": None}, "--task anomaly"),
        (["good"] * 24, {"task": None}, "--task anomaly"),
        (["train/fine"] * 16 + ["test/fine", "test/dent"] * 4, {"task": None}, "--task anomaly"),
        (["a"] * 20 + ["b"] * 4, {}, "Give --normal"),
        (["a"] * 20 + ["b"] * 4, {"normal": "c"}, "c is no class"),
        (["."] * 20 + ["bad"] * 4, {}, "beside its folders"),
        (["good"] + ["bad"] * 23, {}, "needs 2 or more"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, folders, given, message):
    write_folders(tmp_path, IMAGES, folders)
    with pytest.raises(InputError, match=message):
        anomalous(tmp_path, **given)


def test_tables_and_arrays(tmp_path):
    table = pd.DataFrame({"path": write_folders(tmp_path, IMAGES, ["images"] * 24)})
    table.assign(patient=np.arange(24) // 2).to_csv(file := tmp_path / "list.csv", index=False)
    assert anomalous(file) == anomalous(tmp_path) == (0, 24)
    assert len(set(load(file, task="anomaly").groups)) == 12
    table.assign(labels=["[]"] * 19 + ['["a", "b"]'] * 5).to_csv(file, index=False)
    assert anomalous(file) == (5, 24)
    table.assign(verdict=["pass"] * 19 + ["fail"] * 5).to_csv(file, index=False)
    with pytest.raises(InputError, match="--label-column"):
        anomalous(file)
    assert anomalous(file, label_column="verdict", normal="pass") == (5, 24)
    np.savez(file := tmp_path / "x.npz", x=IMAGES)
    assert anomalous(file) == (0, 24)


@pytest.mark.parametrize(("count", "rate"), [(4, 0.05), (19, 0.05), (60, 0.05), (40, 0.2)])
def test_new_good_images_pass_the_threshold_at_about_the_asked_rate(count, rate):
    rng, target = np.random.default_rng(0), Task("anomaly", (), ("a",), false_alarms=rate).target
    draws = rng.standard_normal((1000, count + 20, 1))
    cuts = [target.fit_thresholds(own[:count], np.zeros((count, 1))) for own in draws]
    assert 0.8 * rate < np.mean(draws[:, count:, 0] >= cuts) < 1.15 * rate
