"""Any of a dataset's images as upright 8-bit RGB, within stated limits."""

import contextlib
import hashlib
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medcta.errors import Unscored
from medcta.files import read_bytes
from medcta.parallel import together
from medcta.settings import naming
from medcta.tools.dicom import check_dicom, is_dicom, render_dicom
from medcta.tools.shared_work import OncePerFile
from medcta.types import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_IMAGE_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
# The tightest limits among the providers: 8,000 pixels a side, and 5 MB once in base64.
MAX_SENT_SIDE = 8000
MAX_SENT_BYTES = 3_700_000
MAX_KEPT_BYTES = 128 * 2**20
"""How much of the prepared images stays in memory, for the next model that needs them."""

_ORIENTATION, _PHOTOMETRIC, _WHITE_IS_ZERO = 274, 262, 0  # TIFF's numbers


class UnreadableImage(Unscored):
    """The data's fault and not the agent's, which only named the file."""


def check_image(path: Path) -> None:
    """Raise `InputError` unless the file's header is that of an image within the limits."""
    data = read_bytes(path, MAX_IMAGE_BYTES)
    with naming(str(path)):
        if is_dicom(data):
            check_dicom(data, MAX_PIXELS)
        else:
            with _opened(data):
                pass


def load_for_model(path: Path) -> Image:
    """The file as a PNG or JPEG that every provider takes. Raises `InputError` if it is unreadable."""
    data = read_bytes(path, MAX_IMAGE_BYTES)
    with naming(str(path)), _opened(data) as picture:
        return _for_model(picture, data)


_prepared = OncePerFile(load_for_model, lambda image: len(image.data), MAX_KEPT_BYTES)


async def load_images(paths: Iterable[Path]) -> tuple[Image, ...]:
    """`load_for_model` for each file, off the event loop, and only once for all models and repeats."""
    return tuple(await together(map(_prepared, paths)))


def _sha256(path: Path) -> str:
    return hashlib.sha256(read_bytes(path, MAX_IMAGE_BYTES)).hexdigest()


file_hash = OncePerFile(_sha256, len, 2**20)
"""`await file_hash(path)` is the file's SHA-256. It raises `InputError` if the file cannot be read."""


def load_for_tool(path: Path) -> bytes:
    """The file as it is or, for DICOM, a PNG of its pixels. Raises `InputError` if it cannot be read."""
    if not is_dicom(data := read_bytes(path, MAX_IMAGE_BYTES)):
        return data
    with naming(str(path)), _opened(data) as picture:
        picture.convert("RGB").save(buffer := io.BytesIO(), "png", compress_level=1)
    return buffer.getvalue()


def upload_for_model(data: bytes) -> Image:
    """`load_for_model` for an image that was uploaded to a tool. Raises `UnreadableImage`."""
    with naming("the image", UnreadableImage), _opened(data) as picture:
        return _for_model(picture, data)


def decode(data: bytes, enough: int | None = None) -> "Picture":
    """An image's bytes as upright RGB, to which a box's coordinates refer. Raises `UnreadableImage`.

    With `enough` pixels a side, a large JPEG is decoded at a fraction of its size, which is much quicker.
    """
    with naming("the image", UnreadableImage), _opened(data) as picture:
        if enough:
            picture.draft(None, (enough, enough))
        return _upright_rgb(picture)


def encode(picture: "Picture") -> Image:
    """A PNG if that fits the providers' limits, and otherwise the largest JPEG that does."""
    side, kind = min(longest := max(picture.size), MAX_SENT_SIDE), "png"
    picture.info = {}  # a colour profile or an orientation would describe the pixels as they were
    while True:
        width, height = (max(round(length * side / longest), 1) for length in picture.size)
        sized = picture if side == longest else picture.resize((width, height))
        with contextlib.suppress(OverflowError):
            sized.save(buffer := _SentBytes(), kind, quality=92, compress_level=3)
            return Image(buffer.getvalue(), f"image/{kind}")
        side, kind = side * 2 // 3 if kind == "jpeg" else side, "jpeg"


class _SentBytes(io.BytesIO):
    """Stops an encoder as soon as its output is too large to send."""

    def write(self, data: Any, /) -> int:
        if self.tell() + len(data) > MAX_SENT_BYTES:
            raise OverflowError
        return super().write(data)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator["Picture"]:
    import PIL.Image

    # A picture in one block goes back to the system when it is freed. Pillow's 16 MB blocks do not.
    PIL.Image.core.set_block_size(4 * MAX_PIXELS)  # type: ignore[attr-defined]
    if is_dicom(data):  # asked first, since a DICOM file may also be a valid TIFF
        yield render_dicom(data, MAX_PIXELS)
        return
    too_large = ValueError(f"has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with PIL.Image.open(io.BytesIO(data), formats=FORMATS) as picture:
            if picture.width * picture.height <= MAX_PIXELS:
                yield picture
                return
    except PIL.Image.DecompressionBombError as error:
        raise too_large from error
    except PIL.UnidentifiedImageError as error:
        raise ValueError(f"is not an image in one of the formats {', '.join(FORMATS)}, DICOM") from error
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise ValueError(f"is damaged: {error}") from error
    raise too_large


def _for_model(picture: "Picture", data: bytes) -> Image:
    picture.load()
    if (
        picture.format in ("PNG", "JPEG")
        and picture.mode in ("RGB", "L")
        and not picture.has_transparency_data
        and picture.getexif().get(_ORIENTATION, 1) == 1
        and max(picture.size) <= MAX_SENT_SIDE
        and len(data) <= MAX_SENT_BYTES
    ):
        return Image(data, f"image/{picture.format.lower()}")
    return encode(_upright_rgb(picture))


def _upright_rgb(picture: "Picture") -> "Picture":
    import PIL.Image
    import PIL.ImageOps

    inverted = picture.format == "TIFF" and picture.getexif().get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    PIL.ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith(("I", "F")):
        picture = _stretched(picture, inverted)
    if picture.has_transparency_data:
        picture = PIL.Image.alpha_composite(
            PIL.Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")
        )
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _stretched(picture: "Picture", inverted: bool) -> "Picture":
    """Pillow clips deep grey at 255, which turns a scan white. Scanners use any part of the range."""
    import numpy
    import PIL.Image

    values = numpy.nan_to_num(numpy.array(picture, dtype=numpy.float32), copy=False, posinf=0, neginf=0)
    values -= values.min()
    values *= 255 / (values.max() or 1)
    grey = values.round().astype(numpy.uint8)
    return PIL.Image.fromarray(255 - grey if inverted else grey)
