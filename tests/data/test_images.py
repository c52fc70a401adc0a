"""Awkward image files, and their right pixels."""

import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from chimera.data.decoding.unpadded import without_padding
from chimera.data.load import read
from chimera.data.options import Reading
from chimera.data.readers.files import read_file
from chimera.errors import InputError
from tests.helpers import SHARED, bands, load, run_process, save_image, write_folders

needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/data")
RNG = np.random.default_rng(0)


@needs_shared
def test_pngsuite_decodes_to_its_expected_pixels():
    expected = np.load(SHARED / "images/png_expected.npz")
    files = sorted((SHARED / "images/png").glob("*.png"))
    assert len(files) > 150
    for file in files:
        [pixels], stored = read_file(file).pixels, expected[file.stem]
        white = np.iinfo(stored.dtype).max
        cover = stored[..., 3:] / white
        wanted = stored[..., :3] * cover + white * (1 - cover)
        assert pixels.dtype == stored.dtype and np.abs(pixels - wanted).max() < 0.51, file.name


@needs_shared
def test_real_photos_are_upright_in_all_eight_orientations():
    first, *others = (
        read_file(path).pixels for path in sorted((SHARED / "images/exif").glob("*.jpg"))
    )
    assert len(others) == 7
    for other in others:  # each shows its own number, and that is all the difference
        assert np.abs(other.astype(int) - first).mean() < 5


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_an_orientation_tag_is_obeyed(tmp_path, suffix):
    upright = np.kron([[0, 100, 200], [250, 50, 150]], np.ones((8, 8))).astype(np.uint8)
    (exif := Image.Exif())[0x0112] = 6
    save_image(
        tmp_path / f"a.{suffix}",
        np.rot90(upright),
        exif=exif,
        quality=100 if suffix != "tif" else None,
    )
    assert read_file(tmp_path / f"a.{suffix}").pixels[0, ..., 0] == pytest.approx(upright, abs=3)


@pytest.mark.parametrize(
    ("suffix", "dtype", "channels"),
    [
        ("png", "u2", 1),
        ("png", "u2", 3),
        ("tif", "u2", 3),
        ("tif", "i2", 1),
        ("tif", "f4", 1),
        ("tif", "f4", 3),
    ],
)
def test_deep_images_keep_their_range(tmp_path, suffix, dtype, channels):
    low, high = {"u2": (0, 65535), "i2": (-1000, 3000), "f4": (-1e-3, 1e5)}[dtype]
    images = RNG.uniform(low, high, (8, 6, 5, channels)).astype(dtype)
    for number, image in enumerate(images):
        (path := tmp_path / f"{number // 4}/{number}.{suffix}").parent.mkdir(exist_ok=True)
        if suffix == "png":
            cv2.imwrite(str(path), image[..., ::-1])
        else:
            tifffile.imwrite(path, image.squeeze(), photometric="rgb" if channels == 3 else None)
    assert np.array_equal(load(tmp_path).images, images)


def test_all_colour_modes_share_one_layout(tmp_path):
    colour = Image.new("RGB", (8, 8), (200, 100, 50))
    clear = Image.new("RGBA", (8, 8), (200, 100, 50, 0))
    save_image(tmp_path / "a/0.png", Image.new("L", (8, 8), 77))
    save_image(tmp_path / "a/1.png", Image.new("LA", (8, 8), (77, 255)))
    save_image(tmp_path / "b/2.jpg", colour.convert("CMYK"), quality=100)
    save_image(tmp_path / "b/3.tif", colour.convert("CMYK"))
    save_image(tmp_path / "b/4.png", colour.quantize())
    save_image(tmp_path / "b/5.gif", colour.quantize())
    save_image(tmp_path / "b/6.png", clear)
    wanted = np.array([[77] * 3] * 2 + [[200, 100, 50]] * 4 + [[255] * 3])
    assert load(tmp_path).images[:, 4, 4] == pytest.approx(wanted, abs=2)


def test_one_late_colour_or_deep_image_widens_all(tmp_path):
    images, labels = bands(300)
    write_folders(tmp_path, images, sorted(labels))
    cv2.imwrite(str(tmp_path / "2/00298.png"), np.full((8, 8, 3), (3000, 2000, 1000), np.uint16))
    data = load(tmp_path)
    assert data.images[298, 0, 0].tolist() == [1000, 2000, 3000]
    assert np.array_equal(data.images[7, ..., 2], images[7].astype(int) * 257)
    assert any("8-bit and 16-bit files are scaled" in note for note in data.notes)


@pytest.mark.parametrize(
    ("sizes", "given", "shape"),
    [
        ([(6, 15), (12, 30), (12, 30), (24, 60)], None, (12, 30)),
        ([(30, 40)] * 4 + [(40, 30)] * 2, None, (40, 40)),
        ([(30, 40)] * 19 + [(40, 30)], None, (30, 40)),
        ([(10, 20), (12, 30), (60, 9), (100, 100)], "5x40", (5, 40)),
    ],
)
def test_the_canvas_suits_the_shapes(tmp_path, sizes, given, shape):
    flat = [np.full(size, 10 * n, np.uint8) for n, size in enumerate(sizes)]
    write_folders(tmp_path, flat, sorted("ab" * (len(sizes) // 2)))
    data = load(tmp_path, image_size=given)
    assert data.task.shape == (1, *shape)
    assert [np.unique(image).tolist() for image in data.images] == [[image.max()] for image in flat]


@pytest.mark.parametrize(("count", "portraits"), [(8, (0, 3, 5)), (200, (199,))])
def test_a_square_stays_square_in_a_portrait_among_landscapes(tmp_path, count, portraits):
    landscape = np.pad(np.full((24, 24), 200, np.uint8), ((12, 12), (36, 36)), constant_values=40)
    images = [(landscape.T if n in portraits else landscape) + n % 9 for n in range(count)]
    write_folders(tmp_path, images, sorted("ab" * (count // 2)))
    for given in (None, 32):
        for image in read(str(tmp_path), Reading(image_size=given and (given, given))).images:
            bright = image[..., 0] > 120
            assert bright.any(0).sum() == bright.any(1).sum() > 0 and image.min() >= 40


def test_padding_is_taken_off_for_the_search_for_twins(tmp_path):
    image = RNG.integers(256, size=(12, 12), dtype=np.uint8)
    shapes = [(4, 4), (4, 2), (2, 4), (4, 4)]
    write_folders(tmp_path, [np.kron(image, np.ones(shape, "u1")) for shape in shapes], "aabb")
    source = read(str(tmp_path))
    squares = without_padding(source.images, source.index.traits)
    assert not np.array_equal(*source.images[:2]) and np.ptp(squares, axis=0).max() < 0.01


def strokes():
    """Black on a transparent ground, and how that looks on white."""
    image = np.zeros((16, 16, 4), np.uint8)
    image[4:12, 3:6, 3], image[4:12, 6, 3] = 255, 102
    return image, 255 - image[..., 3:]


@pytest.mark.parametrize("suffix", ["png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_transparent_parts_are_white(tmp_path, suffix, orientation):
    image, wanted = strokes()
    (exif := Image.Exif())[0x0112] = orientation
    options = {"exif": exif} if suffix == "tif" else {"exif": exif, "quality": 100}
    save_image(path := tmp_path / f"a.{suffix}", np.rot90(image, orientation // 6), **options)
    assert np.abs(read_file(path).pixels[0] - wanted.astype(int)).max() <= 2


@pytest.mark.parametrize(("mode", "suffix"), [("L", "png"), ("P", "png"), ("P", "gif")])
def test_a_transparent_colour_is_white(tmp_path, mode, suffix):
    image = Image.fromarray(np.eye(4, dtype=np.uint8) * 9).convert(mode)
    save_image(path := tmp_path / f"a.{suffix}", image, transparency=0)
    assert (read_file(path).pixels[0] == np.where(np.eye(4), 9, 255)[..., None]).all()


def test_white_strokes_that_would_vanish_are_refused(tmp_path):
    save_image(tmp_path / "a.png", strokes()[0] | np.uint8([255, 255, 255, 0]))
    with pytest.raises(ValueError, match="white on a transparent ground"):
        read_file(tmp_path / "a.png")


def test_a_phones_heic_is_read_upright(tmp_path):
    upright = np.kron([[0, 100, 200], [250, 50, 150]], np.ones((16, 16))).astype(np.uint8)
    (exif := Image.Exif())[0x0112] = 6
    photo = pillow_heif.from_pillow(Image.fromarray(np.rot90(upright)).convert("RGB"))
    photo.save(tmp_path / "a.HEIC", quality=95, exif=exif.tobytes())
    assert read_file(tmp_path / "a.HEIC").pixels[0, ..., 1] == pytest.approx(upright, abs=4)


def test_a_depth_between_8_and_16_bits_is_known(tmp_path):
    values = np.full((64, 64), 1023, np.uint16)
    files = {
        "a.pgm": b"P5\n# 7\n64 64\n1023\n" + values.astype(">u2").tobytes(),
        "a.jp2": imagecodecs.jpeg2k_encode(values, bitspersample=10, codecformat="jp2"),
        "a.avif": imagecodecs.avif_encode(np.dstack([values] * 3), bitspersample=10),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        image = read_file(tmp_path / name)
        assert image.pixels.max() == image.white == 1023, name


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1000, 1000), (0, 255)])
def test_files_with_no_depth_must_share_the_range_of_the_others(tmp_path, low, high):
    write_folders(tmp_path, *bands(12))
    tifffile.imwrite(tmp_path / "0/odd.tif", RNG.uniform(low, high, (8, 8)).astype("f4"))
    if high == 255:
        assert len(load(tmp_path).images) == 13
    else:
        with pytest.raises(InputError, match=r"different ranges.*odd\.tif"):
            load(tmp_path)


def test_every_bad_file_is_named_and_skip_bad_leaves_them_out(tmp_path, caplog):
    images, labels = bands(30, size=64)
    files = write_folders(tmp_path, images, labels)
    save_image(tmp_path / "0/cut.jpg", images[0])
    for name in ("0/cut.jpg", files[0]):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:900])
    (tmp_path / "1/empty.png").touch()
    (tmp_path / "1/phone.HEIC").write_bytes(b"....ftypheic")
    bad = ("0/cut.jpg", files[0], "1/empty.png", "1/phone.HEIC")
    with pytest.raises(InputError, match="--skip-bad") as refusal:
        read(str(tmp_path))
    assert len(load(tmp_path, skip_bad=True).images) == 29
    assert all(name in str(refusal.value) and name in caplog.text for name in bad)


def png_header(side):
    def chunk(kind, content):
        body = kind + content
        return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(99)))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("folders", "8192 x 8192"),
        ("long.csv", "2,000,000"),
        ("long.npz", "2,000,000"),
        ("wide.npz", "8192"),
    ],
)
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path, data, cause):
    write_folders(tmp_path / "folders", *bands(9))
    (tmp_path / "folders/0/huge.png").write_bytes(png_header(30_000))
    (tmp_path / "long.csv").write_text("path,label\n" + "a.png,b\n" * 2_100_000)
    if data.endswith(".npz"):
        shape = (2_000_001, 2, 2) if data == "long.npz" else (1, 9000, 9000)
        np.savez_compressed(
            tmp_path / data, x=np.zeros(shape, np.uint8), y=np.zeros(shape[0], bool)
        )
    command = f"ulimit -v 2000000; chimera gaggle --data {data}; test $? = 2"
    assert cause in run_process("bash", "-c", command, cwd=tmp_path, errors=True)


@pytest.mark.parametrize(("larger", "stored"), [(96, 96), (900, 448)])
def test_the_larger_images_are_not_shrunk_to_be_enlarged_by_a_backbone(tmp_path, larger, stored):
    images = [bands(1, n, size=larger if n % 3 == 0 else 40)[0][0] for n in range(12)]
    write_folders(tmp_path / "mixed", images, [0, 1] * 6)
    assert load(tmp_path / "mixed").task.shape == (1, stored, stored)
