"""Masks, polygons and boxes, as users save them."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage

from chimera.data.load import read
from chimera.data.options import Reading
from chimera.data.prepare import prepare
from chimera.errors import InputError
from chimera.models.unet.space import FLIPS, harmless_flips
from chimera.runtime.regions import as_png
from chimera.runtime.targets.regions import UNLABELLED
from tests.regions import discs, save, write_discs

COLOURS = np.uint8([[0, 0, 0], [0, 200, 0], [250, 0, 9]])


def with_palette(classes):
    picture = Image.fromarray(classes)
    picture.putpalette(COLOURS[[0, 2, 1]].tobytes())
    return picture


def on_nothing(classes):
    return np.dstack([COLOURS[classes], np.uint8(classes > 0) * 255])


FORMS = {
    "grey": lambda classes: np.uint8([0, 128, 255])[classes],
    "indices": lambda classes: classes,
    "16 bits": lambda classes: classes.astype("u2") * 1000,
    "palette": with_palette,
    "colours": lambda classes: COLOURS[classes],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_mask_gives_its_classes_and_is_written_back_alike(tmp_path, form):
    truths = write_discs(tmp_path, as_mask=FORMS[form])
    data = prepare(read(str(tmp_path)))
    assert data.task.segments and np.array_equal(data.masks.classes, truths)
    assert data.masks.objects[:3, 1:].tolist() == [[1, 1], [2, 1], [2, 2]]
    written = Image.open(io.BytesIO(as_png(truths[0], data.task)))
    original = Image.open(tmp_path / "masks/00.png")
    assert written.mode == original.mode and np.array_equal(written, original)
    assert np.array_equal(written.convert("RGB"), original.convert("RGB"))


@pytest.mark.parametrize(
    "as_mask",
    [
        on_nothing,
        lambda classes: np.uint8([0, 128, 255])[classes][..., None].repeat(3, 2),
        lambda classes: Image.fromarray(COLOURS[classes]).quantize(),
    ],
    ids=["transparent", "grey as colours", "palettes of their own"],
)
def test_a_mask_that_an_editor_saved_gives_the_same_classes(tmp_path, as_mask):
    truths = write_discs(tmp_path, as_mask=as_mask)
    classes = read(str(tmp_path)).masks.classes
    assert len({*zip(classes.ravel(), truths.ravel(), strict=True)}) == 3
    assert np.array_equal(classes == 0, truths == 0)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.png", "{}_mask.png"),
        ("a/img_{}.png", "a/mask_{}.tif"),
        ("train/{}.png", "train_masks/{}.gif"),
    ],
)
def test_masks_are_found_beside_their_images(tmp_path, image, mask):
    truths = write_discs(tmp_path, image=image, mask=mask)
    assert np.array_equal(read(str(tmp_path)).masks.classes, truths)


def test_among_colours_with_no_black_the_commonest_is_the_background(tmp_path):
    colours = np.uint8([[200, 0, 90], [0, 200, 0], [250, 0, 9]])
    truths = write_discs(tmp_path, as_mask=lambda classes: colours[classes])
    assert np.array_equal(read(str(tmp_path)).masks.classes, truths)


def test_splits_with_the_same_names_keep_their_own_masks(tmp_path):
    write_discs(tmp_path, 8, image="images/train/{}.png", mask="masks/train/{}.png")
    save(tmp_path / "images/test/00.png", discs(99)[0])
    save(tmp_path / "masks/test/00.png", FORMS["grey"](discs(99)[1]))
    data = prepare(read(str(tmp_path)))
    assert np.array_equal(data.masks.classes[data.rows["test"]], [discs(99)[1]])


def test_a_table_and_parquet_have_a_column_of_masks(tmp_path):
    truths = write_discs(tmp_path / "t", image="a/{}.png", mask="b/{}x.png")
    names = [f"{n:02}" for n in range(12)]
    table = pd.DataFrame(
        {"image": [f"a/{n}.png" for n in names], "mask": [f"b/{n}x.png" for n in names]}
    )
    table.assign(patient=np.arange(12) // 2).to_csv(tmp_path / "t/list.csv", index=False)
    for path in ("t", "t/list.csv"):
        source = read(str(tmp_path / path))
        assert np.array_equal(source.masks.classes, truths) and len(set(source.listing.groups)) == 6
    files = table.map(lambda name: {"bytes": (tmp_path / "t" / name).read_bytes()})
    for column in ("mask", "label"):
        files.rename(columns={"mask": column}).to_parquet(file := tmp_path / f"{column}.parquet")
        assert np.array_equal(read(str(file)).masks.classes, truths)
    details = {"patient": np.arange(12) // 2, "split": ["train"] * 8 + ["test"] * 4}
    files[["mask", "image"]].assign(**details).to_parquet(file)
    source = read(str(file))
    assert np.array_equal(source.masks.classes, truths) and source.images.shape[3] == 3
    assert len(set(source.listing.groups)) == 6 and np.count_nonzero(source.listing.splits) == 4


def test_numbered_objects_are_one_class_with_gaps_where_they_touch(tmp_path):
    write_discs(tmp_path, as_mask=lambda classes: ndimage.label(classes)[0].astype("u2"))
    touching = np.zeros((48, 64), "u2")
    touching[10:20, 10:20], touching[10:20, 20:30] = 1, 2
    save(tmp_path / "masks/00.png", touching)
    masks = read(str(tmp_path)).masks
    assert masks.legend.names == ("background", "foreground")
    assert masks.objects[:3, 1].tolist() == [2, 3, 4]
    assert (
        ndimage.label(masks.classes[0], np.ones((3, 3)))[1] == 2 and masks.classes[0].sum() == 180
    )


def test_a_jpeg_mask_is_cut_if_it_is_binary_and_otherwise_named(tmp_path):
    truths = write_discs(
        tmp_path / "a", as_mask=lambda c: np.uint8(c > 0) * 255, mask="masks/{}.jpg"
    )
    assert np.mean(read(str(tmp_path / "a")).masks.classes != (truths > 0)) < 1e-4
    write_discs(tmp_path / "b", mask="masks/{}.jpg")
    with pytest.raises(InputError, match=r"00\.png.*Save them as PNG"):
        read(str(tmp_path / "b"))


def test_a_missing_mask_and_one_of_another_size_are_named(tmp_path):
    truths = write_discs(tmp_path)
    (tmp_path / "masks/03.png").unlink()
    save(tmp_path / "masks/05.png", np.zeros((20, 30), "u1"))
    with pytest.raises(InputError, match=r"(?s)03\.png: it has no mask.*05\.png has 30 x 20"):
        read(str(tmp_path))
    kept = read(str(tmp_path), Reading(skip_bad=True))
    assert (
        np.array_equal(kept.masks.classes, np.delete(truths, [3, 5], 0)) and len(kept.images) == 10
    )


def test_strokes_leave_the_rest_unlabelled(tmp_path):
    painted = np.arange(48)[:, None] % 8 == 0
    truths = write_discs(tmp_path, as_mask=lambda classes: (classes + 1) * painted)
    masks = read(str(tmp_path), Reading(ignore_value="0")).masks
    assert np.array_equal(masks.classes, np.where(painted, truths, UNLABELLED))
    assert np.isnan(masks.objects).all()
    with pytest.raises(InputError, match="They have 0, 1, 2"):
        read(str(tmp_path), Reading(ignore_value="255"))


def test_images_of_other_sizes_keep_their_scale(tmp_path):
    write_discs(tmp_path)
    image, classes = discs(50, (80, 40))
    save(tmp_path / "images/99.png", image)
    save(tmp_path / "masks/99.png", FORMS["grey"](classes))
    source = read(str(tmp_path))
    assert source.images.shape[1:3] == (80, 64)
    assert np.array_equal(source.images[-1][source.masks.place(12)], image)
    assert np.array_equal(source.masks.classes[-1][source.masks.place(12)], classes)


@pytest.mark.parametrize("seed", range(5))
def test_the_sampled_pixels_stand_for_each_class_exactly(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("chimera.data.regions.masks._MOST_POINTS", 40 + 100 * seed)
    truths = write_discs(tmp_path, 3 + seed)
    masks = read(str(tmp_path)).masks
    for truth, points, targets in zip(truths, masks.points, masks.targets, strict=True):
        classes, weights = targets.T
        assert np.array_equal(truth.ravel()[points][weights > 0], classes[weights > 0])
        assert np.bincount(classes.astype(int), weights) == pytest.approx(
            np.bincount(truth.ravel())
        )


BOXES = [("cat", 4, 6, 24, 26), ("ñandú", 40, 20, 60, 44)]


def corners(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def write_shapes(root, kind, outlined):
    """The last of six images has no object."""
    write_discs(root, 6, mask=None)
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": n, "name": b[0]} for n, b in enumerate(BOXES)],
    }
    (root / "labels").mkdir()
    for number in range(6):
        boxes, file = BOXES * (number < 5), root / f"labels/{number:02}"
        coco["images"].append(
            {"id": number, "file_name": f"{number:02}.png", "width": 64, "height": 48}
        )
        lines, shapes, objects = [], [], ""
        for at, (name, x0, y0, x1, y1) in enumerate(boxes):
            outline = corners(x0, y0, x1, y1)
            entry = {"image_id": number, "category_id": at, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            coco["annotations"].append(
                entry | {"segmentation": [np.ravel(outline).tolist()] * outlined}
            )
            points = outline if outlined else [[(x0 + x1) / 2, (y0 + y1) / 2], [x1 - x0, y1 - y0]]
            lines.append(" ".join(map(str, [at, *np.divide(points, (64, 48)).ravel()])))
            shape = (
                {"shape_type": "polygon", "points": outline}
                if outlined
                else {"shape_type": "rectangle", "points": outline[::2]}
            )
            shapes.append(shape | {"label": name})
            ends = f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
            objects += f"<object><name>{name}</name><bndbox>{ends}</bndbox></object>"
        suffix, text = {
            "yolo": (".txt", "\r\n".join(lines)),
            "labelme": (".json", json.dumps({"shapes": shapes})),
            "voc": (".xml", f"<annotation>{objects}</annotation>"),
        }.get(kind, ("", ""))
        if suffix:
            file.with_suffix(suffix).write_text(text, "utf-8-sig")
    if kind == "coco":
        (root / "labels/all.json").write_text(json.dumps(coco))
    if kind == "yolo":
        (root / "data.yaml").write_text("names: {0: cat, 1: ñandú}", "utf-8")


@pytest.mark.parametrize(
    ("kind", "outlined"),
    [*((kind, o) for kind in ("coco", "yolo", "labelme") for o in (False, True)), ("voc", False)],
)
def test_polygons_fill_their_outlines_and_boxes_mark_their_middles(tmp_path, kind, outlined):
    write_shapes(tmp_path, kind, outlined)
    masks = read(str(tmp_path)).masks
    assert masks.legend.names == ("background", "cat", "ñandú") and masks.legend.boxes != outlined
    assert masks.objects[[0, 5], 1:].tolist() == [[1, 1], [0, 0]] and not masks.classes[5].any()
    for at, (_, x0, y0, x1, y1) in enumerate(BOXES, 1):
        flags = masks.classes[0] == at
        assert ndimage.center_of_mass(flags) == pytest.approx(
            ((y0 + y1 - 1) / 2, (x0 + x1 - 1) / 2), abs=0.6
        )
        assert flags.sum() / (x1 - x0) / (y1 - y0) == pytest.approx(
            1 if outlined else 0.4, abs=0.12
        )


@pytest.mark.parametrize("spelling", ["n\u0303andu\u0301", " Ñandú ", ""])
def test_an_objects_class_has_one_spelling_and_is_never_blank(tmp_path, spelling):
    write_shapes(tmp_path, "labelme", True)
    text = (file := tmp_path / "labels/01.json").read_text("utf-8-sig")
    file.write_text(text.replace(json.dumps("ñandú"), json.dumps(spelling)))
    if spelling:
        assert read(str(tmp_path)).masks.objects[:, 2].tolist() == [1, 1, 1, 1, 1, 0]
    else:
        with pytest.raises(InputError, match=r"01\.png: an object has no class"):
            read(str(tmp_path))


def test_in_yolo_an_image_with_no_file_is_background(tmp_path):
    write_shapes(tmp_path, "yolo", False)
    (tmp_path / "labels/02.txt").unlink()
    assert read(str(tmp_path)).masks.objects[:, 1].tolist() == [1, 1, 0, 1, 1, 0]


def test_cocos_run_lengths_are_read(tmp_path):
    write_shapes(tmp_path, "coco", True)
    coco = json.loads((file := tmp_path / "labels/all.json").read_text())
    coco["annotations"][0]["segmentation"] = {"size": [48, 64], "counts": [48, 5, 48 * 63 - 5]}
    file.write_text(json.dumps(coco))
    assert np.argwhere(read(str(tmp_path)).masks.classes[0] == 1).tolist() == [
        [y, 1] for y in range(5)
    ]


def test_an_images_labels_are_the_classes_in_it(tmp_path):
    write_shapes(tmp_path, "voc", False)
    source = read(str(tmp_path), Reading(task="multilabel"))
    assert source.masks is None
    assert source.listing.labels.ravel().tolist() == ["cat|ñandú"] * 5 + [""]
    with pytest.raises(InputError, match="--task multilabel"):
        read(str(tmp_path), Reading(task="classification"))


def test_data_with_labels_too_keeps_them_and_names_the_option(tmp_path):
    for name in ("benign", "malignant"):
        write_discs(tmp_path / name, 4, image=name + "{}.png", mask=name + "{}_mask.png")
    source = read(str(tmp_path))
    assert source.masks is None and "--task segmentation" in " ".join(source.listing.notes)
    assert len(read(str(tmp_path), Reading(task="segmentation")).masks.classes) == 8


def test_a_flip_that_would_swap_two_classes_is_left_out(tmp_path):
    halves = np.where(np.arange(64) < 32, 1, 2)
    write_discs(tmp_path / "any")
    write_discs(
        tmp_path / "sided",
        as_mask=lambda classes: np.uint8(
            halves * np.ones_like(classes) * (np.arange(48)[:, None] > 9)
        ),
    )
    found = [harmless_flips(read(str(tmp_path / n)).masks, np.arange(12)) for n in ("any", "sided")]
    assert found == [FLIPS, ("vflip",)]
