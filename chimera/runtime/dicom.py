"""Read a DICOM file, or the files of one series, through pydicom's pixel pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from .limits import Array, Decoded, check_size, import_medical, unreadable_as
from .series import arrange, check_one_series, dicom_placement

UNREADABLE = "it is not readable DICOM"
_WITH_UNIT = ("CT", "PT", "RTDOSE")  # modalities
_RADIOGRAPHS = ("CR", "DX", "MG", "IO", "PX", "RG", "RF", "XA")
# An enhanced file states in these functional groups what a plain one states once, at its top.
_GROUPS = (
    *("PixelValueTransformationSequence", "FrameVOILUTSequence", "PixelMeasuresSequence"),
    *("PlanePositionSequence", "PlaneOrientationSequence", "FrameContentSequence"),
    *("MREchoSequence", "MRDiffusionSequence"),
)
_AFTER_IMAGE_TAGS = 0x0029_0000


def has_dicom_mark(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def read_dicom(sources: Sequence[Path | IO[bytes]]) -> Decoded:
    """The frames in order of position. Those that share one, as echoes do, become channels."""
    files = open_series(sources)
    with unreadable_as(UNREADABLE):
        headers = [header for file in files for header in frame_headers(file)]
    order = arrange(headers)
    with unreadable_as(UNREADABLE):
        stored = (frame for file in files for frame in stored_frames(file))
        frames, whites = zip(*map(_values, stored, headers), strict=True)
        placement = dicom_placement([headers[at] for at in order[:, 0]])
    white = None if None in whites else max(whites)
    if white:
        frames = tuple(
            frame * (white / frame_white) for frame, frame_white in zip(frames, whites, strict=True)
        )
    pixels = np.stack([np.concatenate([frames[at] for at in same], 2) for same in order])
    return Decoded(pixels, white, placement)


def open_series(sources: Sequence[Path | IO[bytes]]) -> list[Any]:
    """The files' data sets. Their size is checked before any pixels are read."""
    pydicom = import_medical("pydicom")
    with unreadable_as(UNREADABLE):
        files = [pydicom.dcmread(source, defer_size="16 KB") for source in sources]
        height, width = max((file.Rows, file.Columns) for file in files)
        check_size(sum(map(frame_count, files)), height, width)
    check_one_series(files)
    return files


def frame_count(file: Any) -> int:
    return int(file.get("NumberOfFrames") or 1)


def frame_headers(file: Any) -> list[Any]:
    """Each frame's tags: the file's, and over those the ones of its functional groups."""
    shared = file.get("SharedFunctionalGroupsSequence") or []
    per_frame = file.get("PerFrameFunctionalGroupsSequence") or []
    if not shared and not per_frame:
        return [file] * frame_count(file)
    headers = []
    for at in range(frame_count(file)):
        header = file[:_AFTER_IMAGE_TAGS]
        header.file_meta = file.file_meta
        for group in (*shared, *per_frame[at : at + 1]):
            for name in filter(group.get, _GROUPS):
                header.update(group.get(name)[0])
        headers.append(header)
    return headers


def stored_frames(file: Any) -> Array:
    """Frames x H x W x C. Decoders round lossy JPEG differently, so one of them is preferred."""
    pixels = import_medical("pydicom.pixels")
    plugins = pixels.get_decoder(file.file_meta.TransferSyntaxUID).available_plugins
    plugin = "pillow" if "pillow" in plugins and file.BitsAllocated == 8 else ""
    stored = pixels.pixel_array(file, decoding_plugin=plugin)
    return stored.reshape(-1, file.Rows, file.Columns, file.SamplesPerPixel)


def modality_values(frame: Array, header: Any) -> Array:
    """A frame after its palette or its rescaling, with bright for high values."""
    pixels = import_medical("pydicom.pixels")
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(frame[..., 0], header)[..., :3]
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.float32)
    values = pixels.apply_modality_lut(frame, header)
    if header.PhotometricInterpretation == "MONOCHROME1":  # mirrored within what the bits can hold
        values = pixels.apply_modality_lut(_stored_ends(header), header).sum(dtype=float) - values
    return values.astype(np.float32)


def _stored_ends(header: Any) -> Array:
    lowest = -(2 ** (header.BitsStored - 1)) if header.PixelRepresentation else 0
    return np.array([lowest, lowest + 2**header.BitsStored - 1])


def _values(frame: Array, header: Any) -> tuple[Array, int | None]:
    """A frame's values, and that of white unless they have a unit or a sign."""
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return modality_values(frame, header), 255
    if frame.dtype.kind == "f" or _has_unit(header):
        return modality_values(frame, header), None
    white = 2**header.BitsStored - 1
    # An MR window is chosen for each slice, so it would break up the volume.
    for_viewing = frame.shape[2] == 1 and header.get("Modality") != "MR"
    if for_viewing and (_has_voi(header) or not header.PixelRepresentation):
        values = _as_viewed(frame, header, white)
        values[_is_padding(frame, header)] = 0
        return values, white
    values = modality_values(frame, header)
    if for_viewing and not (padding := _is_padding(frame, header)).all():
        values[padding] = min(values[~padding].min(), 0)
    return values, None if header.PixelRepresentation else white


def _has_unit(header: Any) -> bool:
    if header.get("Modality") in (*_WITH_UNIT, *_RADIOGRAPHS):
        return header.Modality in _WITH_UNIT
    if header.get("RescaleType") not in (None, "", "US"):  # US is "unspecified"
        return True
    return header.get("RescaleSlope") not in (None, 1) or bool(header.get("RescaleIntercept"))


def _has_voi(header: Any) -> bool:
    """Whether it has a VOI LUT or a valid window."""
    if header.get("VOILUTSequence"):
        return True
    centre, width = header.get("WindowCenter"), header.get("WindowWidth")
    return centre is not None and width is not None and np.ravel(width)[0] >= 1


def _as_viewed(frame: Array, header: Any, white: int) -> Array:
    """After the modality LUT and the VOI LUT or window, from 0 for black to `white`."""
    pixels = import_medical("pydicom.pixels")
    values = pixels.apply_modality_lut(frame, header)
    low, high = pixels.apply_modality_lut(_stored_ends(header), header).astype(float)
    if tables := header.get("ModalityLUTSequence"):
        low, high = 0, 2 ** tables[0].LUTDescriptor[2] - 1
    if tables := header.get("VOILUTSequence"):
        entries, first, bits = stated = list(tables[0].LUTDescriptor)
        tables[0].LUTDescriptor = [entries, first, 16]  # pydicom indexes in the entries' type
        values = pixels.apply_voi(np.rint(values).astype(np.int32), header)
        tables[0].LUTDescriptor = stated
        low, high = 0, 2**bits - 1
    elif _has_voi(header):
        values = pixels.apply_windowing(values, header)
    else:
        low, high = sorted((low, high))
    values = (values.astype(np.float32) - float(low)) * float(white / (high - low))
    return white - values if header.PhotometricInterpretation == "MONOCHROME1" else values


def _is_padding(frame: Array, header: Any) -> Array:
    """Where the stored values only fill the space around the image."""
    stated = [header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")]
    if stated[0] is None:
        return np.zeros(frame.shape, bool)
    ends = np.array([end for end in stated if end is not None]).astype(frame.dtype)
    return (frame >= ends.min()) & (frame <= ends.max())
