"""Whether labels are classes or numbers, in every format of table."""

import numpy as np
import pytest

from chimera.data.dataset import SPLITS
from chimera.data.targets import centre_and_scale
from chimera.errors import InputError
from chimera.runtime.targets.numbers import outliers
from tests.data.trees import FORMATS, listed, parquet, saved
from tests.helpers import bands, labels_of, load

AGES = list(range(30, 78, 2)) * 2


@pytest.mark.parametrize("form", FORMATS)
def test_targets_of_0_and_1_are_classes_and_resume_as_such(tmp_path, form):
    for values in ([0, 1] * 6, [0.0, 1.0] * 6, ["cat", "dog"] * 6):
        data = load(path := saved(tmp_path, form, target=values))
        assert data.task.kind == "classification" and data.targets.tolist() == [0, 1] * 6
        assert load(path, task="classification").digest(*SPLITS) == data.digest(*SPLITS)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("columns", [{"target": list(range(10)) * 2}, {"label": AGES}])
def test_whole_numbers_that_may_be_either_need_the_task(tmp_path, form, columns):
    path, [values] = saved(tmp_path, form, **columns), columns.values()
    with pytest.raises(InputError, match="--task classification or --task regression"):
        load(path)
    assert load(path, task="regression").targets[:, 0].tolist() == values
    assert labels_of(load(path, task="classification")) == list(map(str, values))


@pytest.mark.parametrize(
    ("columns", "kind"),
    [
        ({"target": AGES}, "regression"),
        ({"label": list(range(1, 25)) * 2}, "classification"),
        ({"class_id": AGES}, "classification"),
        ({"label": [f"{age:03}" for age in AGES]}, "classification"),
    ],
)
def test_whole_numbers_with_one_reading(tmp_path, columns, kind):
    assert load(saved(tmp_path, "csv", **columns)).task.kind == kind


def test_arrays(tmp_path):
    path, images = tmp_path / "a.npz", bands(48)[0]
    np.savez(path, x=images, y=np.arange(48.0) % 2)
    assert load(path).task.names == ("0", "1")
    np.savez(path, x=images, y=AGES, ids=AGES)
    assert load(path).task.kind == "classification" and "not used: ids" in load(path).notes[0]
    np.savez(path, x=images, y=np.arange(48.0) % 10)
    with pytest.raises(InputError, match="--task"):
        load(path)


def test_a_class_label_gives_its_classes_whatever_its_name_and_numbers(tmp_path):
    names = [f"kind {n}" for n in range(80)]
    data = load(parquet(tmp_path / "a.parquet", {"target": names}, target=AGES))
    assert labels_of(data) == [names[age] for age in AGES]


def test_each_shard_has_its_own_class_names(tmp_path):
    for shard, names in enumerate((("cat", "dog"), ("owl", "dog", "cat"))):
        parquet(tmp_path / f"train-{shard}.parquet", {"label": names}, label=[0, 1] * 3)
        parquet(tmp_path / f"more/train-{shard}.parquet", {"labels": names}, labels=[[0], [0, 1]])
    assert labels_of(load(tmp_path)) == ["cat", "dog"] * 3 + ["owl", "dog"] * 3
    assert listed(tmp_path / "more").labels[:, 0].tolist() == ["cat", "cat|dog", "owl", "owl|dog"]


def test_parquet_keeps_its_types(tmp_path):
    path = tmp_path / "a.parquet"
    assert load(parquet(path, label=[True, False] * 6)).task.names == ("False", "True")
    assert load(parquet(path, label=[1, -1] * 6)).task.names == ("-1", "1")
    points = np.random.default_rng(0).random((12, 2), np.float32)
    assert np.array_equal(load(parquet(path, label=list(points))).targets, points)


def test_one_huge_target_is_named_and_sets_neither_scale_nor_fit(tmp_path):
    values = np.linspace(0.1, 9.9, 40)
    values[7] = 1e9
    path = saved(tmp_path, "csv", target=values, split=["train"] * 30 + ["val"] * 10)
    data = load(path, test_share=0)
    usual = np.delete(values[:30], 7)
    assert (*data.task.centre, *data.task.scale) == pytest.approx((usual.mean(), usual.std()))
    assert "7.png has 1e+09" in data.notes[0]
    target = data.task.target
    assert np.argwhere(np.isnan(target.ridge_targets(target.encode(data.targets)))).tolist() == [
        [7, 0]
    ]
    assert target.row_losses(np.full((40, 1), 5.0), data.targets, 1).max() < 20


@pytest.mark.parametrize("count", [10, 100, 5000])
def test_ordinary_targets_keep_their_mean_and_deviation(count):
    rng = np.random.default_rng(0)
    rare = np.where(np.arange(count) % 10, 0, rng.exponential(50, count))
    values = np.column_stack([rng.normal(size=count), rng.lognormal(0, 1.5, count), rare])
    assert not outliers(values).any()
    assert centre_and_scale(values) == (tuple(values.mean(0)), tuple(values.std(0)))
