from dataclasses import replace

import numpy as np
import pytest
import torch

from chimera.runtime.network import Network
from chimera.training import pixels
from chimera.training.pixels import Pixels
from tests.helpers import TASK, small_genome

LARGE = replace(TASK, shape=(3, 40, 60))
IMAGES = np.random.default_rng(0).integers(256, size=(9, 40, 60, 3))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("room", [0, 20_000, 2**20])
def test_a_network_sees_shrunken_copies_as_it_would_the_files(tmp_path, monkeypatch, dtype, room):
    monkeypatch.setattr(pixels, "_COPY_BYTES", room)
    monkeypatch.setattr("chimera.data.mapped._LARGE_BYTES", 0)
    IMAGES.astype(dtype).tofile(tmp_path / "pixels")
    store = Pixels(
        np.memmap(tmp_path / "pixels", dtype, "r", shape=IMAGES.shape), torch.device("cpu")
    )
    for size, rows in (((16, 16), [3, 3, 0]), ((12, 20), [1, 3]), ((16, 16), [8, 0])):
        network = Network(small_genome(LARGE, resolution=size))
        found = store.for_prediction(torch.tensor(rows), network.genome)
        wanted = network.prepare(torch.from_numpy(IMAGES[rows]).permute(0, 3, 1, 2))
        assert found.shape[2:] == size
        torch.testing.assert_close(network.prepare(found), wanted, atol=0.07, rtol=0)


def test_training_tiles_come_from_everywhere_at_full_size():
    places = np.stack([*np.indices((40, 60)), np.zeros((40, 60))], 2)[None].astype(np.uint8)
    genome, rows = small_genome(LARGE, tiles=(16, 2)), torch.zeros(2000, dtype=torch.long)
    torch.manual_seed(0)
    tiles = Pixels(places, torch.device("cpu")).for_training(rows, genome)
    assert (tiles[:, :2, -1, -1] - tiles[:, :2, 0, 0] == 15).all()
    assert [len(tiles[:, axis, 0, 0].unique()) for axis in (0, 1)] == [25, 45]


def test_a_tiled_network_averages_its_tiles():
    network = Network(small_genome(LARGE, tiles=(16, 2))).eval()
    images = torch.from_numpy(IMAGES).permute(0, 3, 1, 2)
    each = [network(images[:, :, y : y + 16, x : x + 16]) for y in (6, 18) for x in (11, 33)]
    torch.testing.assert_close(network.predict(images), torch.stack(each).mean(0))
