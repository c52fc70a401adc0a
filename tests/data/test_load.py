import gzip
import io
import json
import socket
import struct
import urllib.request

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from chimera.data.dataset import SPLITS
from chimera.data.load import read
from chimera.data.options import Splitting
from chimera.data.prepare import prepare
from chimera.errors import InputError
from tests.helpers import SHARED, bands, labels_of, write, write_folders

IMAGES, LABELS = bands(60)


def load(tmp_path, options=None, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return prepare(read(str(tmp_path / "data.npz")), Splitting(**options or {}))


def sizes(data):
    return [len(data.rows[split]) for split in SPLITS]


def test_digits():
    data = prepare(read("digits"))
    assert data.task.shape == (1, 8, 8) and data.task.names == tuple("0123456789")
    assert sizes(data) == [1222, 216, 359]


@pytest.mark.parametrize("channels", [1, 3, 6, 20])
def test_channels_first_or_last_give_the_same_data(tmp_path, channels):
    images = np.random.default_rng(0).random((60, 8, 8, channels))
    last = load(tmp_path, x=images, y=LABELS)
    first = load(tmp_path, x=np.asfortranarray(images.transpose(0, 3, 1, 2)), y=LABELS[:, None])
    assert last.task.shape == (channels, 8, 8) and first.digest(*SPLITS) == last.digest(*SPLITS)


def test_given_splits_stay_and_share_one_map_of_names(tmp_path):
    names = np.array([10, 5, 0])[LABELS]
    data = load(
        tmp_path, X_train=IMAGES, y_train=names, x_test=IMAGES[:2], y_test=np.array([10, 10])
    )
    assert data.task.names == ("0", "5", "10") and data.targets_of("test").tolist() == [2, 2]
    assert sizes(data) == [51, 9, 2]


def test_the_labels_type_decides_the_task_unless_told(tmp_path):
    assert load(tmp_path, x=IMAGES, y=LABELS * 0.7).task.kind == "regression"
    assert load(tmp_path, {"task": "regression"}, x=IMAGES, y=LABELS).task.kind == "regression"
    told = load(tmp_path, {"task": "classification"}, x=IMAGES, y=LABELS * 1.0)
    assert told.task.names == ("0", "1", "2")


@pytest.mark.parametrize("seed", range(25))
def test_splits_are_disjoint_stratified_and_keep_each_class_in_training(tmp_path, seed):
    rng = np.random.default_rng(seed)
    counts = np.array([1, *rng.integers(2, 80, rng.integers(2, 6))])
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    data = load(tmp_path, {"split_seed": seed}, x=rng.random((len(labels), 2, 2)), y=labels)
    assert sorted(np.concatenate(list(data.rows.values()))) == list(range(len(labels)))
    assert len(set(data.targets_of("train"))) == len(counts)
    share = len(data.rows["test"]) / len(labels)
    in_test = np.bincount(data.targets_of("test"), minlength=len(counts))
    assert in_test == pytest.approx(share * counts, abs=1.2)


def test_shares_and_the_split_seed(tmp_path):
    assert sizes(load(tmp_path, {"val_share": 0.5, "test_share": 0}, x=IMAGES, y=LABELS)) == [
        30,
        30,
        0,
    ]
    digests = [
        load(tmp_path, {"split_seed": seed}, x=IMAGES, y=LABELS).digest("val") for seed in (0, 0, 1)
    ]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"pictures": IMAGES}, "Name the arrays"),
        ({"x": IMAGES}, "no y"),
        ({"x": IMAGES, "y": LABELS[:5]}, "60 images, 5 labels"),
        ({"x": IMAGES, "y": LABELS * 0}, "one class"),
        ({"x": IMAGES, "y": LABELS * 0.0}, "one value"),
        ({"x": IMAGES, "y": LABELS * np.nan}, "NaN"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "NaN"),
        ({"x": IMAGES, "y": np.eye(3, dtype=int)[LABELS] * 2}, "has 3 labels"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "pickled"),
        ({"x": IMAGES.reshape(60, -1), "y": LABELS}, "shape"),
        ({"x": IMAGES[:0], "y": LABELS[:0]}, "no images"),
        ({"x": IMAGES[:2], "y": np.arange(2)}, "at least 2 and 1"),
        ({"x": IMAGES, "y": LABELS, "x_val": IMAGES, "y_val": IMAGES}, "differ in their labels"),
        ({"x": IMAGES * 0, "y": LABELS}, "same pixels"),
    ],
)
def test_bad_arrays_name_the_cause(tmp_path, arrays, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, **arrays)


def test_bad_paths_name_the_cause(tmp_path):
    with pytest.raises(InputError, match="No data at"):
        read(str(tmp_path / "absent"))
    with pytest.raises(InputError, match="holds no images"):
        read(str(tmp_path))
    for name in ("broken.npz", "broken.parquet"):
        (tmp_path / name).write_bytes(b"PK\x03\x04 cut off")
        with pytest.raises(InputError, match=name):
            read(str(tmp_path / name))


def idx(array):
    header = struct.pack(f">xxBB{array.ndim}I", 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def test_idx_files_gzipped_or_plain(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(IMAGES[:5]))
    with pytest.raises(InputError, match="no t10k-labels"):
        read(str(tmp_path))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(LABELS[:5]))
    data = prepare(read(str(tmp_path)))
    assert (data.images[5:, ..., 0] == IMAGES).all() and sorted(data.rows["test"]) == [*range(5)]
    assert (data.targets[:5] == LABELS[:5]).all()
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(IMAGES[:5])[:-9])
    with pytest.raises(InputError, match="not a complete IDX"):
        read(str(tmp_path))


def write_parquet(path, images, labels):
    cells = []
    for image in images:
        Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
        cells.append({"bytes": encoded.getvalue(), "path": None})
    about = {"info": {"features": {"label": {"names": ["zebra", "ant", "moth"]}}}}
    pq.write_table(
        pa.table({"image": cells, "label": labels}, metadata={"huggingface": json.dumps(about)}),
        path,
    )


def test_parquet_with_class_names_and_splits(tmp_path):
    write_parquet(tmp_path / "train-0.parquet", IMAGES[:20], LABELS[:20])
    write_parquet(tmp_path / "train-1.parquet", IMAGES[20:50], LABELS[20:50])
    write_parquet(tmp_path / "validation-0.parquet", IMAGES[50:], LABELS[50:])
    data = prepare(read(str(tmp_path)), Splitting(test_share=0))
    assert data.task.names == ("zebra", "ant", "moth") and sizes(data) == [50, 10, 0]
    assert (data.images[..., 0] == IMAGES).all() and (data.targets == LABELS).all()
    write_parquet(tmp_path / "test-0.parquet", IMAGES[:2], [-1, -1])
    data = prepare(read(str(tmp_path)))
    assert "unlabelled" in data.notes[0] and (data.images[..., 0] == IMAGES).all()


@pytest.mark.parametrize("name", ["cifar10", "fashion-mnist"])
def test_a_failed_download_says_what_to_do(name, monkeypatch):
    """Requests go to a proxy on a loopback port of our own, which refuses them."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({"http": proxy, "https": proxy})
        )
        monkeypatch.setattr(urllib.request, "_opener", opener)
        monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: False)
        with pytest.raises(InputError, match=r"offline.*local copy"):
            read(name)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the real data in ../shared/data")
def test_real_cifar10_is_the_same_as_parquet_class_folders_and_a_table(tmp_path):
    source = read(str(SHARED / "cifar10"))
    means = source.images[source.listing.splits == 0].mean((0, 1, 2))
    assert means == pytest.approx([125.307, 122.950, 113.865], abs=1e-3)
    data = prepare(source, plain := Splitting(twins=False))
    assert sizes(data) == [45_000, 5000, 10_000] and data.task.names[0] == "airplane"
    assert np.bincount(data.targets_of("val")).tolist() == [500] * 10

    rows, names = np.arange(0, 60_000, 20), labels_of(data)
    images, labels = data.images[rows], [names[row] for row in rows]
    splits = [SPLITS[at] for at in source.listing.splits[rows]]
    files = write_folders(tmp_path, images, map("/".join, zip(splits, labels, strict=True)))
    lines = map(",".join, zip(files, labels, splits, strict=True))
    write(tmp_path / "all.csv", "\n".join(["path,label,split", *lines]))
    for path, order in ((tmp_path, np.argsort(files)), (tmp_path / "all.csv", np.arange(3000))):
        again = prepare(read(str(path)), plain)
        assert np.array_equal(again.images, images[order]) and sizes(again) == [2125, 375, 500]
        assert labels_of(again) == [labels[row] for row in order]


def test_a_download_keeps_standard_output_clean(monkeypatch, capsys):
    class Download:
        data, targets, classes = IMAGES, LABELS, ("a", "b", "c")

        def __init__(self, *args, **options):
            print("Files already downloaded and verified")

    monkeypatch.setattr("torchvision.datasets.CIFAR10", Download)
    assert len(read("cifar10").images) == 120
    said = capsys.readouterr()
    assert not said.out and "already downloaded" in said.err
