import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from chimera import GaggleClassifier, GaggleRegressor
from chimera.errors import InputError
from chimera.store.ground_truth import read_truth
from tests.helpers import bands, brightness

BRIEF = {"recipe": "paper", "population": 2, "iterations": 0, "batches": 1, "max_epochs": 25}


def test_the_classifier_keeps_its_labels_in_a_pipeline_and_through_pickle(client):
    images, positions = bands(400, noise=20)
    flat, labels = images.reshape(400, -1), np.array(["10", "2", "b"])[positions]
    model = make_pipeline(StandardScaler(), GaggleClassifier(None, settings=BRIEF)).fit(
        flat, labels
    )
    assert model.score(flat, labels) > 0.9 and model.classes_.tolist() == ["10", "2", "b"]
    assert np.mean(model.predict_proba(flat).argmax(1) == positions) > 0.9
    assert (pickle.loads(pickle.dumps(model)).predict(flat) == model.predict(flat)).all()
    spiked = model[0].transform(flat[:1])
    spiked[0, 5] = 400  # as a scaler makes of a pixel that training hardly saw change
    assert model[-1].predict(spiked)[0] in labels
    with pytest.raises(ValueError, match="but the model trained on"):
        model[-1].predict(flat[:1])
    assert model[-1].model_uri_ == "models:/estimator/1"
    with pytest.raises(NotFittedError):
        clone(model[-1]).predict(images)


def test_cross_validation_with_groups(client):
    (images, levels), groups = brightness(300), np.arange(300) % 20
    model = GaggleRegressor(None, settings=BRIEF)
    targets = np.column_stack([levels, 3 * levels + groups / 100])
    found = cross_val_score(
        model, images, targets, groups=groups, cv=GroupKFold(2), params={"groups": groups}
    )
    assert found.min() > 0.8
    for version in client.search_model_versions("name = 'estimator'"):
        val = read_truth(client, version.run_id).val
        sizes = np.unique((100 * (val[:, 1] - 3 * val[:, 0])).round(), return_counts=True)[1]
        assert set(sizes) == {15}


def test_an_estimator_leaves_its_hosts_torch_and_allocator_alone(client, monkeypatch):
    libc = mock.Mock()
    monkeypatch.setattr("chimera.training.device.ctypes", libc)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    state, (images, labels) = torch.get_rng_state(), bands(60)
    GaggleClassifier(None, settings=BRIEF | {"max_epochs": 1}).fit(images, labels).predict(images)
    assert torch.get_rng_state().equal(state) and torch.backends.cudnn.allow_tf32
    assert not libc.mock_calls


def test_bad_input_names_the_cause():
    with pytest.raises(ValueError, match="image_shape"):
        GaggleClassifier().fit(np.zeros((9, 7)), np.arange(9) % 2)
    with pytest.raises(ValueError, match="inconsistent"):
        GaggleRegressor().fit(*brightness(9), groups=[1, 2])
    with pytest.raises(ValueError, match=r"differ in size, such as \(8, 8\) and \(8, 9\)"):
        GaggleClassifier().fit([np.zeros((8, 8)), np.zeros((8, 9))], [0, 1])


def test_a_random_state_gives_the_seed(monkeypatch):
    seeds = []

    def stop(workflow, source, settings, started):
        seeds.append(settings.seed)
        raise InputError("enough")

    monkeypatch.setattr("chimera.estimator.run_job", stop)
    for state in (np.random.RandomState(1), np.random.RandomState(1), np.int64(7)):
        with pytest.raises(InputError, match="enough"):
            GaggleClassifier(random_state=state).fit(*bands(9))
    assert seeds[0] == seeds[1] != seeds[2] == 7
