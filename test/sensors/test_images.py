"""Decoding raw and compressed images."""

import struct
import zlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import make, raw_image

from hyperdum_ros.errors import InputError
from hyperdum_ros.sensors.images import ENCODINGS, decode_image

HEAD = make("std_msgs/Header")
ROW, COLUMN = np.mgrid[:48, :64]
BGR = np.dstack([40 + COLUMN, 100 + ROW, 210 - COLUMN]).astype(np.uint8)
GREY = np.dstack([BGR[..., 1]] * 3)
B, G, R = BGR.astype(float).transpose(2, 0, 1)
# BT.601, as cameras send it.
Y = (16 + 0.257 * R + 0.504 * G + 0.098 * B).round().astype(np.uint8)
U = (128 - 0.148 * R - 0.291 * G + 0.439 * B).round().astype(np.uint8)
V = (128 + 0.439 * R - 0.368 * G - 0.071 * B).round().astype(np.uint8)
CHROMA = np.where(COLUMN % 2, V, U)


def mosaic(pattern):
    """Return BGR as a Bayer mosaic. ROS's name for a pattern lists the top left 2 x 2 pixels, row by row."""
    channels = np.array(["bgr".index(colour) for colour in pattern])
    place_in_pattern = ROW % 2 * 2 + COLUMN % 2
    return BGR[ROW, COLUMN, channels[place_in_pattern]]


ENCODED = {
    "bgr8": BGR,
    "rgb8": BGR[..., ::-1],
    "bgra8": np.dstack([BGR, Y]),
    "rgba8": np.dstack([BGR[..., ::-1], Y]),
    "rgb16": BGR[..., ::-1].astype("<u2") * 257,
    "mono8": GREY[..., 0],
    "mono16": GREY[..., 0].astype("<u2") * 256 + 9,
    **{f"bayer_{pattern}8": mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")},
    "bayer_rggb16": mosaic("rggb").astype("<u2") * 256,
    **dict.fromkeys(("yuv422", "uyvy"), np.dstack([CHROMA, Y])),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), np.dstack([Y, CHROMA])),
    "nv12": np.r_[Y, CHROMA[::2]],
    "8UC1": GREY[..., 0],
    "8UC3": BGR,
    "8UC4": np.dstack([BGR, Y]),
    "16UC1": GREY[..., 0].astype("<u2") * 257,
    "16UC3": BGR.astype("<u2") * 257,
    "16UC4": np.dstack([BGR, Y]).astype("<u2") * 257,
}


def picture_of(encoding):
    return GREY if encoding.startswith("mono") or encoding.endswith("C1") else BGR


def compressed(data):
    return make("sensor_msgs/CompressedImage", format="jpeg", data=np.frombuffer(bytes(data), np.uint8))


@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("encoding", ENCODED)
def test_every_encoding_gives_the_same_picture(encoding, padding):
    found = decode_image(raw_image(HEAD, ENCODED[encoding], encoding, padding, height=48), 384)
    np.testing.assert_allclose(found, picture_of(encoding), atol=3)


def test_big_endian_samples_give_the_same_picture():
    message = raw_image(HEAD, ENCODED["mono16"].astype(">u2"), "mono16", is_bigendian=1)
    np.testing.assert_array_equal(decode_image(message, 384), GREY)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff"])
def test_a_compressed_image_keeps_its_size_if_all_of_it_is_needed(suffix):
    message = compressed(cv2.imencode(suffix, BGR)[1])
    np.testing.assert_allclose(decode_image(message, min_width=64), BGR, atol=5)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff"])
def test_a_compressed_image_shrinks_no_further_than_asked(suffix):
    message = compressed(cv2.imencode(suffix, BGR)[1])
    halved = BGR.reshape(24, 2, 32, 2, 3).mean((1, 3))
    np.testing.assert_allclose(decode_image(message, min_width=20), halved, atol=5)


def test_a_compressed_bayer_mosaic_is_demosaiced():
    message = replace(compressed(cv2.imencode(".png", mosaic("grbg"))[1]), format="bayer_grbg8; png compressed ")
    np.testing.assert_allclose(decode_image(message, 20), BGR, atol=3)


@pytest.mark.parametrize(
    ("image_format", "stored"),
    [
        ("rgb8; jpeg compressed bgr8", "bgr8"),
        ("rgb8; jpeg compressed rgb8", "rgb8"),
        ("bgr8; png compressed rgb8", "rgb8"),
        ("rgb16; png compressed rgb16", "rgb16"),
        ("rgba8; png compressed bgra8", "bgra8"),
        ("bayer_rggb8; jpeg compressed bgr8", "bgr8"),
        ("bayer_rggb8; png compressed bayer_rggb8", "bayer_rggb8"),
        *[(f"{name}; tiff compressed ", name) for name in ("bgr8", "rgb8", "rgba8", "rgb16", "mono16", "bayer_gbrg8")],
    ],
)
def test_the_format_tells_how_image_transport_stored_the_pixels(image_format, stored):
    _, data = cv2.imencode("." + image_format.split()[1], np.ascontiguousarray(ENCODED[stored]))
    message = replace(compressed(data), format=image_format)
    np.testing.assert_allclose(decode_image(message, 64), picture_of(stored), atol=5)


@pytest.mark.parametrize(("side", "tile_side"), [(9000, 16), (16, 16_000)])
def test_a_tiff_that_claims_a_huge_size_or_huge_tiles_is_refused(side, tile_side):
    tags = {256: side, 257: side, 258: 8, 259: 8, 262: 1, 322: tile_side, 323: tile_side, 324: 8, 325: 1}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    with pytest.raises(InputError, match="80,000,000"):
        decode_image(compressed(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)), 384)


def test_a_png_that_claims_a_huge_size_is_refused():
    png = bytearray(cv2.imencode(".png", BGR)[1])
    png[16:24] = struct.pack(">II", 9000, 9000)  # the width and height in the IHDR chunk
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))  # that chunk's checksum
    with pytest.raises(InputError, match="80,000,000"):
        decode_image(compressed(png), 384)


def test_a_raw_image_that_claims_a_huge_size_is_refused():
    message = replace(raw_image(HEAD, BGR, "bgr8"), width=9000, height=9000)
    with pytest.raises(InputError, match="80,000,000"):
        decode_image(message, 384)


def damaged_raw_image(rng):
    """Return an image with random sizes and a random encoding."""
    sizes = {name: int(rng.choice([0, 1, 5, 6, 48, 64, 192, 2**32 - 1])) for name in ("width", "height", "step")}
    return raw_image(HEAD, BGR, rng.choice([*ENCODINGS, "32FC1"]), **sizes)


def damaged_compressed_image(suffix, rng):
    """Return an image with two wrong bytes in its header, which is cut short half of the time."""
    data = cv2.imencode(suffix, BGR)[1].ravel()
    header = data[-200:] if suffix == ".tiff" else data[:300]
    header[rng.integers(len(header), size=2)] = rng.integers(256, size=2)
    return compressed(data[: rng.integers(2 * len(data))])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_any_damage_gives_a_picture_or_an_input_error():
    rng = np.random.default_rng(0)
    outcomes = set()
    for form in [".jpg", "raw", ".png", "raw", ".tiff"] * 375:
        message = damaged_raw_image(rng) if form == "raw" else damaged_compressed_image(form, rng)
        try:
            pixels = decode_image(message, 384)
        except InputError:
            outcomes.add("refused")
        else:
            outcomes.add(f"{pixels.shape[2]} channels")
    assert outcomes == {"3 channels", "refused"}


@pytest.mark.parametrize("encoding", ["rgb8", "bgra8", "mono16", "bayer_rggb8", "bayer_grbg8", "yuv422"])
def test_it_agrees_with_cv_bridge(encoding):
    bridge = pytest.importorskip("cv_bridge", exc_type=ImportError).CvBridge()
    message = raw_image(HEAD, ENCODED[encoding], encoding)
    np.testing.assert_allclose(decode_image(message, 384), bridge.imgmsg_to_cv2(message, "bgr8"), atol=1)


def test_a_jpeg_whose_header_holds_a_thumbnail_has_its_own_size():
    jpeg = cv2.imencode(".jpg", BGR)[1].tobytes()
    thumbnail = cv2.imencode(".jpg", BGR[:8, :8])[1].tobytes()
    comment = b"\xff\xfe" + struct.pack(">H", len(thumbnail) + 2) + thumbnail
    data = np.frombuffer(jpeg[:2] + comment + jpeg[2:], np.uint8)
    message = make("sensor_msgs/CompressedImage", header=HEAD, format="jpeg", data=data)
    assert decode_image(message, min_width=32).shape == (24, 32, 3)
