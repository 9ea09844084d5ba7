"""Decode sensor_msgs/Image and CompressedImage into BGR pixels."""

import io
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from hyperdum_ros.errors import InputError
from hyperdum_ros.sensors.limits import MAX_PIXELS

MIN_SIDE = 4  # pixels
FILE_FORMATS = ("JPEG", "PNG", "TIFF")
JPEG_HEADER = re.compile(rb"\xff\xd8.{0,2048}?\xff\xda.{12}", re.DOTALL)  # to the end of its start-of-scan segment
TIFF_TILE_WIDTH = 322  # the numbers of these tags
TIFF_TILE_LENGTH = 323
# As image_transport writes it, such as "rgb8; jpeg compressed bgr8". The last word is absent if nothing was converted.
TRANSPORT_FORMAT = re.compile(r"(?P<original>\w+); *\w+ compressed\b *(?P<converted>\w*)")
IMREAD_FLAGS = {  # by the factor by which the decoder shrinks the image
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
# ROS names a Bayer pattern by its first row; OpenCV by the second and third pixels of the second.
BAYER_CONVERSIONS = {
    "bayer_rggb": cv2.COLOR_BayerBG2BGR,
    "bayer_bggr": cv2.COLOR_BayerRG2BGR,
    "bayer_gbrg": cv2.COLOR_BayerGR2BGR,
    "bayer_grbg": cv2.COLOR_BayerGB2BGR,
}


class PixelFormat(NamedTuple):
    """How a raw image of one encoding is laid out."""

    channels: int
    conversion: int | None  # OpenCV's code for converting it to BGR, if it is not that already
    sample_bytes: int = 1
    is_planar: bool = False  # whether half as many rows of chroma follow the rows of luma


def _in_8_and_16_bits(formats: dict[str, PixelFormat]) -> dict[str, PixelFormat]:
    encodings = {}
    for name, pixel_format in formats.items():
        encodings[f"{name}8"] = pixel_format
        encodings[f"{name}16"] = pixel_format._replace(sample_bytes=2)
    return encodings


ENCODINGS = {
    **_in_8_and_16_bits(
        {
            "bgr": PixelFormat(3, None),
            "rgb": PixelFormat(3, cv2.COLOR_RGB2BGR),
            "bgra": PixelFormat(4, cv2.COLOR_BGRA2BGR),
            "rgba": PixelFormat(4, cv2.COLOR_RGBA2BGR),
            "mono": PixelFormat(1, cv2.COLOR_GRAY2BGR),
        }
    ),
    **_in_8_and_16_bits({name: PixelFormat(1, conversion) for name, conversion in BAYER_CONVERSIONS.items()}),
    "yuv422": PixelFormat(2, cv2.COLOR_YUV2BGR_UYVY),
    "uyvy": PixelFormat(2, cv2.COLOR_YUV2BGR_UYVY),
    "yuv422_yuy2": PixelFormat(2, cv2.COLOR_YUV2BGR_YUY2),
    "yuyv": PixelFormat(2, cv2.COLOR_YUV2BGR_YUY2),
    "nv12": PixelFormat(1, cv2.COLOR_YUV2BGR_NV12, is_planar=True),
    "nv21": PixelFormat(1, cv2.COLOR_YUV2BGR_NV21, is_planar=True),
}
# OpenCV's type names give only the number of channels. Its own order of colours is assumed.
ENCODINGS |= {
    f"{bits}UC{channels}": ENCODINGS[f"{name}{bits}"]
    for bits in (8, 16)
    for channels, name in ((1, "mono"), (3, "bgr"), (4, "bgra"))
}


def decode_image(message: Any, min_width: int) -> NDArray:
    """Return (height, width, 3) uint8 BGR pixels. A compressed image may be shrunk, but not below `min_width`."""
    if hasattr(message, "encoding"):
        return _decode_raw(message)
    return _decode_compressed(message, min_width)


def reduction(width: int, min_width: int) -> int:
    """Return the largest of 1, 2, 4 and 8 by which an image may shrink and stay `min_width` wide."""
    return max(factor for factor in IMREAD_FLAGS if factor == 1 or width // factor >= min_width)


def stated_size(file: BinaryIO) -> tuple[int, int]:
    """Return the width and height in an image file's header, or raise ValueError if it has none or is too large.

    Call this before decoding, since a decoder allocates memory for whatever size the header claims.
    """
    try:
        image = PIL.Image.open(file, formats=FILE_FORMATS)
        tags = getattr(image, "tag_v2", {})  # only a TIFF has them
        tile_pixels = int(tags.get(TIFF_TILE_WIDTH, 0)) * int(tags.get(TIFF_TILE_LENGTH, 0))
    except (OSError, ValueError, TypeError, OverflowError, PIL.Image.DecompressionBombError) as error:
        raise ValueError(f"it is no JPEG, PNG or TIFF of up to {MAX_PIXELS:,} pixels") from error
    if tile_pixels > MAX_PIXELS:
        raise ValueError(f"its tiles have {tile_pixels:,} pixels; the limit is {MAX_PIXELS:,}")
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise ValueError(f"it is {width} x {height}; the limit is {MAX_PIXELS:,} pixels")
    return width, height


def check_size(width: int, height: int) -> None:
    """Refuse an image that is too small or too large."""
    if min(width, height) < MIN_SIDE or width * height > MAX_PIXELS:
        raise InputError(
            f"the image is {width} x {height}; it must be from {MIN_SIDE} x {MIN_SIDE} up to {MAX_PIXELS:,} pixels"
        )


def _decode_compressed(message: Any, min_width: int) -> NDArray:
    try:
        width, height = _compressed_size(message.data)
    except ValueError as error:
        raise InputError(f"the image ('{message.format}') cannot be used: {error}") from error
    check_size(width, height)
    encoding = _stored_encoding(message.format)
    if encoding.startswith(tuple(BAYER_CONVERSIONS)):
        return from_one_channel(_decompress(message, cv2.IMREAD_GRAYSCALE), encoding)
    pixels = _decompress(message, IMREAD_FLAGS[reduction(width, min_width)])
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if encoding.startswith("rgb") else pixels


def _compressed_size(data: Any) -> tuple[int, int]:
    """Return the `stated_size` of a file's bytes. A camera's JPEGs all have one header, which is parsed only once."""
    if header := JPEG_HEADER.match(data):
        with suppress(ValueError):  # what looked like the header's end was within a segment, such as a thumbnail
            return _size_in_header(bytes(header[0]))
    return stated_size(io.BytesIO(data))


@lru_cache(maxsize=64)
def _size_in_header(header: bytes) -> tuple[int, int]:
    return stated_size(io.BytesIO(header))


def _stored_encoding(image_format: str) -> str:
    """Return the encoding of the pixels that were given to OpenCV's encoder, and that its decoder gives back."""
    if match := TRANSPORT_FORMAT.match(image_format):
        return match["converted"] or match["original"]
    return image_format if image_format.startswith("bayer") else "bgr8"


def from_one_channel(samples: NDArray, encoding: str) -> NDArray:
    """Return BGR pixels from (height, width) uint8 samples, which are a mosaic if the encoding says so, or grey."""
    for name, conversion in BAYER_CONVERSIONS.items():
        if encoding.startswith(name):
            return cv2.cvtColor(samples, conversion)
    return cv2.cvtColor(samples, cv2.COLOR_GRAY2BGR)


def _decompress(message: Any, flags: int) -> NDArray:
    pixels = cv2.imdecode(np.frombuffer(message.data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise InputError(f"the image ('{message.format}') is damaged")
    return pixels


def _decode_raw(message: Any) -> NDArray:
    pixel_format = ENCODINGS.get(message.encoding)
    if pixel_format is None:
        raise InputError(f"the image's encoding is '{message.encoding}'; use one of {', '.join(ENCODINGS)}")
    check_size(message.width, message.height)
    _check_chroma_subsampling(message, pixel_format)
    samples = _high_bytes(message, pixel_format)
    if pixel_format.conversion is None:
        return samples
    return cv2.cvtColor(samples, pixel_format.conversion)


def _check_chroma_subsampling(message: Any, pixel_format: PixelFormat) -> None:
    """Refuse an odd size where two columns (YUV 4:2:2), or two columns and two rows (planar), share their chroma."""
    shares_columns = pixel_format.is_planar or pixel_format.channels == 2
    shares_rows = pixel_format.is_planar
    if (shares_columns and message.width % 2) or (shares_rows and message.height % 2):
        raise InputError(f"the image is {message.width} x {message.height}, but {message.encoding} needs even sizes")


def _high_bytes(message: Any, pixel_format: PixelFormat) -> NDArray:
    """Return a (rows, width, channels) uint8 view of the most significant byte of each of a raw image's samples."""
    rows = message.height * 3 // 2 if pixel_format.is_planar else message.height
    pixel_bytes = pixel_format.channels * pixel_format.sample_bytes
    row_bytes = message.width * pixel_bytes
    step = message.step or row_bytes
    needed_bytes = (rows - 1) * step + row_bytes
    if step < row_bytes or len(message.data) < needed_bytes:
        raise InputError(
            f"the image's {len(message.data)} bytes do not hold "
            f"{message.width} x {message.height} {message.encoding}, step {step}"
        )
    shape = (rows, message.width, pixel_format.channels)
    high_byte = 0 if message.is_bigendian else pixel_format.sample_bytes - 1
    strides = (step, pixel_bytes, pixel_format.sample_bytes)
    return np.ndarray(shape, np.uint8, message.data, offset=high_byte, strides=strides)
