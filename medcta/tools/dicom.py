"""A DICOM file's pixels, as a viewer first shows them.

A header names the patient, so no part of it leaves this module: not in an image, an error or a warning.
"""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from medcta.settings import require

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# Older files have no marker, and begin with an element of group 2 or 8.
_BARE_STARTS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")
_QUICK_PIXELS = 2**20
"""A larger compressed image takes seconds to decode, which is too long to spend on each before a run."""
_GREY, _COLOUR = ("MONOCHROME1", "MONOCHROME2"), ("RGB", "YBR", "PALETTE COLOR")


class _Refused(ValueError):
    """A reason in our own words, which quotes nothing from the file."""


def is_dicom(data: bytes) -> bool:
    return data[128:132] == b"DICM" or data.startswith(_BARE_STARTS)


def check_dicom(data: bytes, max_pixels: int) -> None:
    """Raise `ValueError` unless the header is that of an image that can be decoded."""
    with _quietly():
        from pydicom.pixels import pixel_array  # type: ignore[attr-defined]

        dataset = _read(data, max_pixels)
        is_small = dataset.Rows * dataset.Columns <= _QUICK_PIXELS
        if is_small or not dataset.file_meta.TransferSyntaxUID.is_compressed:
            pixel_array(dataset, index=0)


def render_dicom(data: bytes, max_pixels: int) -> "Picture":
    """The middle frame, in 8-bit grey or RGB. Raises `ValueError` if there is none."""
    with _quietly():
        import PIL.Image
        from pydicom.pixels import pixel_array  # type: ignore[attr-defined]

        dataset = _read(data, max_pixels)
        frame = int(dataset.get("NumberOfFrames") or 1) // 2
        stored = pixel_array(dataset, index=frame)
        is_grey = dataset.PhotometricInterpretation in _GREY
        shown = _grey(stored, dataset, frame) if is_grey else _colour(stored, dataset)
        return PIL.Image.fromarray((shown.clip(0, 1) * 255).round().astype("uint8"))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """pydicom quotes a header's values in its errors, warnings and log."""
    require("dicom", "pydicom", purpose="a DICOM file")
    warnings.filterwarnings("ignore", module=r"pydicom|medcta\.tools\.dicom")
    log = logging.getLogger("pydicom")
    log.disabled, log.propagate = True, False
    try:
        yield
    except _Refused:
        raise
    except Exception:
        raise _Refused("is a damaged DICOM file, or one whose pixels cannot be decoded") from None


def _read(data: bytes, max_pixels: int) -> Any:
    from pydicom import dcmread, uid
    from pydicom.pixels.decoders.base import get_decoder

    dataset = dcmread(io.BytesIO(data), force=True)
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise _Refused("is a DICOM file with no image, such as a report or a DICOMDIR, or it is cut short")
    if dataset.Rows * dataset.Columns > max_pixels:
        raise _Refused(f"has more than the limit of {max_pixels:,} pixels")
    if not dataset.PhotometricInterpretation.startswith((*_GREY, *_COLOUR)):
        raise _Refused("is a DICOM image that is neither grey, RGB, YBR nor palette colour")
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    try:
        decoder = get_decoder(dataset.file_meta.TransferSyntaxUID)
    except NotImplementedError:
        raise _Refused(
            "is a DICOM video, or has a compression that cannot be read; save a frame as PNG"
        ) from None
    if not decoder.is_available:
        raise _Refused("is a compressed DICOM image, whose decoder comes with medcta's 'dicom' extra")
    return dataset


def _grey(stored: Any, dataset: Any, frame: int) -> Any:
    """From 0 for black to 1 for white: rescale, then window, then invert (DICOM PS3.3, C.11)."""
    import numpy
    from pydicom.pixels.processing import apply_modality_lut, apply_voi

    rescale = _for_frame(dataset, frame, "PixelValueTransformationSequence")
    window = _for_frame(dataset, frame, "FrameVOILUTSequence")
    if rescale.get("ModalityLUTSequence"):
        values = apply_modality_lut(stored, rescale).astype("float32")
    else:
        slope, intercept = _first(rescale, "RescaleSlope") or 1, _first(rescale, "RescaleIntercept") or 0
        values = numpy.nan_to_num(stored.astype("float32"), posinf=0, neginf=0) * slope + intercept
    centre, width = _first(window, "WindowCenter"), _first(window, "WindowWidth")
    if centre is not None and width and width > 0:
        shown = _windowed(values, centre, width, window.get("VOILUTFunction"))
    elif window.get("VOILUTSequence"):
        shown = apply_voi(values.round().astype("int64"), window) / (
            2 ** window.VOILUTSequence[0].LUTDescriptor[2] - 1
        )
    elif dataset.get("BitsStored") == 8 and stored.dtype.kind == "u" and (values == stored).all():
        shown = values / 255
    else:
        inside = values[stored != dataset.get("PixelPaddingValue")]  # padding is what lies outside the scan
        low, high = (inside.min(), inside.max()) if inside.size else (0, 0)
        shown = (values - low) / (high - low or 1)
    inverted = (
        dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    return 1 - shown if inverted else shown


def _windowed(values: Any, centre: float, width: float, function: str | None) -> Any:
    import numpy

    if function == "SIGMOID":
        return (1 + numpy.tanh(2 * (values - centre) / width)) / 2
    if function != "LINEAR_EXACT" and width >= 1:
        centre, width = centre - 0.5, width - 1
    return (values - centre) / width + 0.5 if width else (values > centre).astype("float32")


def _colour(stored: Any, dataset: Any) -> Any:
    """pydicom has already turned YBR into RGB."""
    from pydicom.pixels.processing import apply_color_lut

    if dataset.PhotometricInterpretation != "PALETTE COLOR":
        return stored.astype("float32") / (2**dataset.BitsStored - 1)
    colours = apply_color_lut(stored, dataset)[..., :3]
    return colours.astype("float32") / (65535 if colours.max() > 255 else 255)


def _for_frame(dataset: Any, frame: int, sequence: str) -> Any:
    """Where a setting is kept: with this frame, with all frames, or in the header itself."""
    groups = [
        *dataset.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
        *dataset.get("SharedFunctionalGroupsSequence", []),
    ]
    return next((group.get(sequence)[0] for group in groups if group.get(sequence)), dataset)


def _first(dataset: Any, name: str) -> float | None:
    """A number, or the first of several, as a file with several windows has."""
    if name not in dataset or dataset[name].is_empty:
        return None
    return float(dataset[name].value[0] if dataset[name].VM > 1 else dataset[name].value)
