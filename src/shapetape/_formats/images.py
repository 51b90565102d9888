"""Images through Pillow, as (channels, height, width) with the values that the file holds."""

from __future__ import annotations

import math
import re
import sys
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from shapetape._devices.dtypes import is_real
from shapetape._formats.stored import Contents, alone, bytes_left, read_array

# Pillow's name for each extension. It may use no other decoder: some of those start other programs.
FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".pbm", ".pgm", ".ppm"), "PPM"),
    ".png": "PNG",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".webp": "WEBP",
}

_MODE_OF_CHANNELS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# The modes that each format gives back as they were written, and its options for writing.
_WRITABLE: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "PNG": (("L", "LA", "RGB", "RGBA", "I;16"), {}),
    "TIFF": (("L", "LA", "RGB", "RGBA", "I;16", "F"), {}),
    "JPEG": (("L", "RGB"), {"quality": 95}),
    "WEBP": (("RGB", "RGBA"), {"lossless": True, "exact": True}),
    "BMP": (("L", "RGB"), {}),
    "PPM": (("L", "RGB"), {}),
    "GIF": ((), {}),
}
_BITS_PER_SAMPLE, _PLANAR_CONFIGURATION = 258, 284
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read_image(file: BufferedReader, palette: bool = True) -> Contents:
    """Upright pixels: one channel for grey, three for colour, and one more for transparency.

    Without `palette`, an image that has one gives its indices.
    """
    pillow = _pillow()
    try:
        image = _open(file)
        # A camera's JPEG may carry a preview or a depth map as further frames.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ValueError("it has several frames; choose one with Pillow and pass it to st.tensor")
        if not palette and (image.mode in ("P", "PA") or (image.format, image.mode) == ("BMP", "1")):
            # Pillow drops a palette of just black and white.
            pixels = _pixels(image, convert=False).astype(np.uint8)
        elif image.format == "PPM" and image.mode in ("L", "I", "RGB") and image.tile[0].codec_name != "raw":
            pixels = _netpbm_samples(file, image)
        else:
            pixels = _deep_colour(file) if _has_deep_colour(image) else _pixels(image)
    except pillow.UnidentifiedImageError:
        raise ValueError("it is damaged, or is not an image") from None
    except (pillow.DecompressionBombError, SyntaxError) as error:
        raise ValueError(str(error)) from None
    if pixels.dtype != np.uint8 and (key := image.info.get("transparency")) is not None:
        opaque = (pixels != key).any(axis=-1, keepdims=True)
        pixels = np.concatenate([pixels, opaque * np.uint16(65535)], axis=-1)
    return alone(np.array(pixels.transpose(2, 0, 1), order="C"))


def write_image(array: np.ndarray, draft: Path, format: str) -> None:
    """Write (channels, height, width) or (height, width), unless the format would change its meaning."""
    planes = array[None] if array.ndim == 2 else array
    if planes.ndim != 3 or len(planes) not in _MODE_OF_CHANNELS or not planes.size:
        raise ValueError(
            f"an image is (1 to 4 channels, height, width) or (height, width), not {array.shape}"
        )
    modes, options = _WRITABLE[format]
    mode, planes = _for_writing(planes, floats="F" in modes)
    if mode not in modes:
        raise ValueError(f"{format} would not keep an image of mode {mode}; save it as .png")
    pixels = np.ascontiguousarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))
    # Given a real file, Pillow's encoders take a write that the disk cut short for a whole one.
    encoded = BytesIO()
    _pillow().fromarray(pixels).save(encoded, format, **options)
    draft.write_bytes(encoded.getbuffer())


def _for_writing(planes: np.ndarray, floats: bool) -> tuple[str, np.ndarray]:
    grey = len(planes) == 1
    if planes.dtype.kind == "b":
        planes = planes * np.uint8(255)
    if is_real(planes.dtype):
        if grey and floats and planes.itemsize <= 4:
            return "F", planes.astype(np.float32)
        raise ValueError(
            "real pixels could range to 1 or to 255; make them uint8, as in (x * 255).round().to('uint8')"
        )
    low, high, limit = planes.min(), planes.max(), 65535 if grey else 255
    if low < 0 or high > limit:
        raise ValueError(f"its pixels must be from 0 to {limit}, not from {low} to {high}")
    # A 16-bit image loads as int32, and is saved as it came however dark it is.
    if grey and (high > 255 or planes.dtype == np.int32):
        return "I;16", planes.astype(np.uint16)
    return _MODE_OF_CHANNELS[len(planes)], planes.astype(np.uint8)


def _pillow() -> Any:
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError("images need Pillow: pip install 'shapetape[images]'") from error
    return Image


def _open(file: BufferedReader) -> Any:
    return _pillow().open(file, formats=sorted(set(FORMATS.values())))


def _pixels(image: Any, convert: bool = True) -> np.ndarray:
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    if convert and not image.mode.startswith(("I", "F")):
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        image = image.convert(mode + "A" if image.has_transparency_data else mode)
    return np.atleast_3d(np.asarray(image))


def _netpbm_samples(file: BufferedReader, image: Any) -> np.ndarray:
    """The numbers in a PGM or PPM file, which Pillow would stretch from their stated maximum to its own."""
    tile, shape = image.tile[0], (image.height, image.width, len(image.getbands()))
    maximum, count = tile.args[1], math.prod(shape)
    dtype = np.dtype(">u2" if maximum > 255 else "u1")
    file.seek(tile.offset)
    if tile.codec_name == "ppm_plain":
        words = re.sub(rb"#[^\r\n]*", b"", file.read()).split()[:count]
        samples = np.array([int(word) if word.isdigit() else math.inf for word in words])
    else:
        samples = read_array(file, (min(count, bytes_left(file) // dtype.itemsize),), dtype)
    if samples.size < count:
        raise ValueError(f"it is truncated: it has {samples.size} of its {count} samples")
    if samples.max() > maximum:
        raise ValueError(f"its samples must be whole numbers from 0 to {maximum}, as its header says")
    return samples.astype(dtype).reshape(shape)


def _raw_mode(tile: Any) -> str:
    """How the bytes of one tile of an image are laid out."""
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _has_deep_colour(image: Any) -> bool:
    """Whether it has several channels of 16 bits, of which Pillow would keep only the upper 8."""
    if image.mode.startswith(("I", "F")) or not image.tile:
        return False
    tile = image.tile[0]
    if image.format == "PNG":
        return ";16" in _raw_mode(tile)
    if image.format != "TIFF":
        return False
    deep = max(image.tag_v2.get(_BITS_PER_SAMPLE, (1,))) > 8
    plain = _raw_mode(tile).startswith(("RGB;", "RGBA;")) and image.tag_v2.get(_PLANAR_CONFIGURATION) != 2
    if deep and not plain:
        raise ValueError("Pillow would cut this layout of 16-bit colour to 8 bits; convert it to PNG")
    return bool(deep)


def _deep_colour(file: BufferedReader) -> np.ndarray:
    """Decode twice: told the opposite byte order, Pillow keeps the lower byte of each sample."""
    image = _open(file)
    raw = _raw_mode(image.tile[0])
    if raw == "LA;16B":
        # Grey with alpha has no opposite order, but its four bytes pass as they are for RGBA.
        return np.ascontiguousarray(_decoded_as(image, "RGBA")).view(">u2")
    pixels = _decoded_as(image, raw).astype(np.uint16) << 8
    pixels |= _decoded_as(_open(file), raw[:-1] + _OTHER_BYTE[raw[-1]])
    return pixels


def _decoded_as(image: Any, raw: str) -> np.ndarray:
    image.tile = [
        tile._replace(args=(raw, *tile.args[1:]) if isinstance(tile.args, tuple) else raw)
        for tile in image.tile
    ]
    return _pixels(image, convert=False)
