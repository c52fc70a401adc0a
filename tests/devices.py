"""What a GPU must do as the CPU does. It is checked on a pretended one, and on a real one."""

import io

import numpy as np
import pandas as pd

from tests import helpers


def answers(name, images, device):
    """The probabilities, novelty, maps and loss that the commands give for these images."""
    np.savez("asked.npz", x=images, y=np.arange(len(images)) % 2)
    given = ["asked.npz", "--device", device]
    table = pd.read_csv(io.StringIO(helpers.invoke("predict", name, *given, "--novelty").stdout))
    written = helpers.run_json("explain", name, *given, "--output", device)["maps"]
    maps = np.stack([np.load(each["map"]) for each in written])
    loss = helpers.run_json("evaluate", name, "--data", *given)["metrics"]["loss"]
    numbers = table.select_dtypes("number").drop(columns="novelty").to_numpy()
    return numbers, table.novelty.to_numpy(), maps / np.abs(maps).max(), np.array(loss)


def assert_alike(here, there):
    for ours, theirs, tolerance in zip(here, there, (0.001, 0.05, 0.02, 0.001), strict=True):
        assert np.abs(ours - theirs).max() <= tolerance
