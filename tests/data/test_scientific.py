"""TIFF and DICOM files, as their makers meant them."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from chimera.data.dataset import SPLITS
from chimera.data.readers.files import read_file
from chimera.runtime.images import decode
from tests.data.dicoms import dicom, item, saved
from tests.helpers import load

RNG = np.random.default_rng(0)
GREY = RNG.integers(4096, size=(6, 7), dtype=np.uint16)


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("bands", [2, 3, 4, 5, 13])
def test_bands_are_channels_however_they_are_stored(bands, dtype):
    image = RNG.uniform(0, 255, (6, 7, bands)).astype(dtype)
    planes, grey = image.transpose(2, 0, 1), {"photometric": "minisblack"}
    files = [
        tiff(image, planarconfig="contig", compression="lzw", **grey),
        tiff(planes, planarconfig="separate", byteorder=">", **grey),
        tiff(planes, imagej=True, metadata={"axes": "CYX"}),
        tiff(planes, ome=True, metadata={"axes": "CYX"}, **grey),
    ]
    if bands == 3:
        files.append(tiff(planes, photometric="rgb", planarconfig="separate", tile=(16, 16)))
    for file in files:
        assert np.array_equal(decode(file).pixels, image[None])


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_a_fourth_band_is_a_channel_though_its_writer_calls_it_alpha(tmp_path, dtype):
    images = RNG.uniform(0, 255, (8, 16, 16, 4)).astype(dtype)
    images[0, ..., 3], images[1, :12] = 0, 0  # a tile with nothing in that band, and one at an edge
    for n, image in enumerate(images):
        (folder := tmp_path / "ab"[n // 4]).mkdir(exist_ok=True)
        (folder / f"{n}.tif").write_bytes(tiff(image, photometric="rgb", extrasamples=[2]))
    assert np.array_equal(load(tmp_path).images, images)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535)])
def test_a_fourth_band_that_is_constant_or_a_mask_is_no_channel(dtype, white):
    colours = RNG.integers(200, size=(6, 7, 3)).astype(dtype)
    mask = np.tri(6, 7, dtype=bool)[..., None]
    for fourth, wanted in (
        (0, colours),
        (white, colours),
        (mask * white, np.where(mask, colours, white)),
    ):
        image = np.dstack([colours, np.broadcast_to(fourth, mask.shape).astype(dtype)])
        assert np.array_equal(decode(tiff(image, photometric="rgb")).pixels[0], wanted)


def test_depth_makes_a_volume():
    volume = RNG.integers(999, size=(5, 2, 6, 7), dtype=np.uint16)
    for kind in ({"imagej": True}, {"ome": True}):
        found = decode(tiff(volume, metadata={"axes": "ZCYX"}, **kind)).pixels
        assert np.array_equal(found, volume.transpose(0, 2, 3, 1))
        found = decode(tiff(volume[:, 0], metadata={"axes": "ZYX"}, **kind)).pixels
        assert np.array_equal(found[..., 0], volume[:, 0])
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page in (*volume[:, 0], volume[0, 0, ::2, ::2]):  # the last is a preview
            writer.write(page)
    assert np.array_equal(decode(file.getvalue()).pixels[..., 0], volume[:, 0])


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "CMYK", "I;16", "I", "F"])
def test_an_ordinary_tiff_reads_as_in_the_first_version(mode):
    image = Image.fromarray(RNG.integers(256, size=(6, 7, 4), dtype=np.uint8))
    image = image.convert("L").convert(mode) if mode == "I;16" else image.convert(mode)
    for orientation in range(1, 9):
        image.save(file := io.BytesIO(), "TIFF", tiffinfo={274: orientation})
        new, old = decode(file.getvalue()).pixels, decode(file.getvalue(), 1).pixels
        assert np.array_equal(new, old) and new.dtype == old.dtype


def test_a_tiff_opens_no_other_file(tmp_path):
    (tmp_path / "other.tif").write_bytes(tiff(GREY))
    with tifffile.TiffFile(io.BytesIO(tiff(GREY, ome=True))) as file:
        link = f'><UUID FileName="{tmp_path}/other.tif">urn:uuid:1</UUID></TiffData>'
        about = file.ome_metadata.replace('PlaneCount="1"/>', f'PlaneCount="1"{link}')
    assert (
        link in about and not decode(tiff(GREY * 0, description=about, metadata=None)).pixels.any()
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tiff(GREY)[:-20], "damaged TIFF"),
        (tiff(GREY.astype(complex)), "damaged|no plain numbers"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "damaged HEIC"),
    ],
    ids=["cut", "complex", "heic"],
)
def test_what_cannot_be_decoded_says_why(content, cause):
    with pytest.raises(ValueError, match=cause):
        decode(content)


def test_every_form_of_dicom_has_the_plain_values(tmp_path):
    scale = {"RescaleSlope": 2, "RescaleIntercept": -1000}
    deflated, lossless = dicom(GREY, **scale), dicom(GREY, **scale)
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    lossless.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
    encoded = imagecodecs.jpeg8_encode(GREY, lossless=True, predictor=1, bitspersample=12)
    lossless.PixelData = encapsulate([encoded])
    shared = [item(PixelValueTransformationSequence=[item(**scale)])]
    forms = {
        "IM0001": dicom(GREY, **scale),
        "1.2.840.77": dicom(4095 - GREY, "MONOCHROME1", **scale),
        "a.IMA": deflated,
        "a.dcm": lossless,
        "b.dcm": dicom(GREY, SharedFunctionalGroupsSequence=shared),
    }
    for name, file in forms.items():
        for label in "ab":
            path = saved(file, tmp_path / label / name)
        assert np.array_equal(read_file(path).pixels[0, ..., 0], 2.0 * GREY - 1000), name
        assert np.array_equal(decode(path.read_bytes()).pixels, read_file(path).pixels)
    saved(dicom(GREY // 2, **scale), tmp_path / "b/other.dcm")
    (tmp_path / "a/README").write_text("No image")
    assert len(load(tmp_path).images) == 11
    assert np.array_equal(
        read_file(tmp_path / "b/1.2.840.77", 1).pixels[0, ..., 0], 7190 - 2.0 * GREY
    )


def test_each_frame_has_its_own_rescaling(tmp_path):
    scales = [item(RescaleSlope=1 + at, RescaleIntercept=-at) for at in range(3)]
    groups = [item(PixelValueTransformationSequence=[scale]) for scale in scales]
    file = dicom(np.stack([GREY] * 3), PerFrameFunctionalGroupsSequence=groups)
    wanted = [GREY * (1.0 + at) - at for at in range(3)]
    assert np.array_equal(read_file(saved(file, tmp_path / "a.dcm")).pixels[..., 0], wanted)


WINDOW = {"WindowCenter": 2000.5, "WindowWidth": 1001}
WINDOWED = ((GREY - 1500.0) / 1000).clip(0, 1) * 4095


@pytest.mark.parametrize(
    ("kind", "tags", "wanted"),
    [
        ("MONOCHROME2", WINDOW, WINDOWED),
        ("MONOCHROME1", WINDOW, 4095 - WINDOWED),
        ("MONOCHROME2", {"WindowCenter": 0, "WindowWidth": 0}, GREY),
        ("MONOCHROME2", {"RescaleSlope": 2, "RescaleIntercept": 7}, GREY),
        (
            "MONOCHROME1",
            {"PixelPaddingValue": 0, "PixelPaddingRangeLimit": 999},
            (4095 - GREY) * (GREY > 999),
        ),
        ("MONOCHROME2", {"PixelPaddingValue": int(GREY.max())}, GREY * (GREY.max() > GREY)),
        ("MONOCHROME2", WINDOW | {"Modality": "CT", "PixelPaddingValue": int(GREY.max())}, GREY),
        ("MONOCHROME2", WINDOW | {"Modality": "MR"}, GREY),
    ],
)
def test_a_radiograph_has_its_window_and_black_padding(tmp_path, kind, tags, wanted):
    path = saved(dicom(GREY, kind, **{"Modality": "DX"} | tags), tmp_path / "a.dcm")
    assert read_file(path).pixels[0, ..., 0] == pytest.approx(wanted, abs=0.01)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_radiograph_has_its_voi_lut(tmp_path, bits):
    curve = (np.linspace(0, 1, 4096) ** 2 * (2**bits - 1)).astype("<u2")
    table = item(LUTDescriptor=[4096, 0, bits])
    table.add_new("LUTData", "OW", curve.tobytes())
    path = saved(dicom(GREY, Modality="MG", VOILUTSequence=[table], **WINDOW), tmp_path / "a.dcm")
    assert read_file(path).pixels[0, ..., 0] / 4095 == pytest.approx(curve[GREY] / (2**bits - 1))


@pytest.mark.parametrize("modality", ["CR", "CT"])
def test_depths_are_scaled_to_one_range_unless_the_values_have_a_unit(tmp_path, modality):
    shares, stored = RNG.random((6, 6, 7)), []
    for n, bits in enumerate((10, 12, 16) * 2):
        stored.append((shares[n] * (2**bits - 1)).round().astype(np.uint16))
        saved(dicom(stored[-1], bits=bits, Modality=modality), tmp_path / "ab"[n // 3] / f"{n}.dcm")
    wanted = np.array(stored) if modality == "CT" else shares * 65535
    assert load(tmp_path).images[..., 0] == pytest.approx(wanted, abs=33)


def test_a_palette_gives_its_colours(tmp_path):
    colours, codes = RNG.integers(256, size=(256, 3), dtype=np.uint16), GREY.astype(np.uint8)
    file = dicom(codes, "PALETTE COLOR", 8)
    for name, column in zip(("Red", "Green", "Blue"), colours.T, strict=True):
        setattr(file, f"{name}PaletteColorLookupTableDescriptor", [256, 0, 16])
        setattr(file, f"{name}PaletteColorLookupTableData", (column * 257).tobytes())
    assert np.array_equal(read_file(saved(file, tmp_path / "a.dcm")).pixels[0], colours[codes])


@pytest.mark.parametrize(("patients", "series", "groups"), [(8, 16, 8), (1, 8, 8), (48, 48, 48)])
def test_dicom_files_of_one_patient_or_series_stay_together(tmp_path, patients, series, groups):
    for n in range(48):
        tags = {"PatientID": f"p{n % patients}", "SeriesInstanceUID": f"1.{n % series}"}
        saved(dicom(GREY // 2 + n, **tags), tmp_path / "ab"[n % 2] / f"{n:02}.dcm")
    for data in (load(tmp_path), load(tmp_path)):  # the second comes from the cache
        homes = [set(data.groups[data.rows[split]]) for split in SPLITS]
        assert all(homes) and sum(map(len, homes)) == len(set(data.groups)) == groups


def test_values_past_float32_are_bad_input(tmp_path):
    images, targets = RNG.random((20, 4, 4)), RNG.random(20)
    for x, y in ((images * 1e39, targets), (images, targets * 1e300)):
        np.savez(tmp_path / "a.npz", x=x, y=y)
        with pytest.raises(ValueError, match="float32"):
            load(tmp_path / "a.npz")
