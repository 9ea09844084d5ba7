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
Y, U, V = (  # BT.601, as cameras send it
    plane.round().astype(np.uint8)
    for plane in (
        16 + 0.257 * R + 0.504 * G + 0.098 * B,
        128 - 0.148 * R - 0.291 * G + 0.439 * B,
        128 + 0.439 * R - 0.368 * G - 0.071 * B,
    )
)
CHROMA = np.where(COLUMN % 2, V, U)


def mosaic(pattern):
    """ROS's name lists the top left 2 x 2 pixels, row by row."""
    return BGR[ROW, COLUMN, np.array(["bgr".index(colour) for colour in pattern])[ROW % 2 * 2 + COLUMN % 2]]


FORMS = {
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
}


def compressed(data):
    return make("sensor_msgs/CompressedImage", format="jpeg", data=np.frombuffer(bytes(data), np.uint8))


@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("encoding", FORMS)
def test_every_encoding_gives_the_same_picture(encoding, padding):
    found = decode_image(raw_image(HEAD, FORMS[encoding], encoding, padding, height=48), 384)
    np.testing.assert_allclose(found, GREY if "mono" in encoding else BGR, atol=3)


def test_big_endian_samples():
    message = raw_image(HEAD, FORMS["mono16"].astype(">u2"), "mono16", is_bigendian=1)
    np.testing.assert_array_equal(decode_image(message, 384), GREY)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_compressed_image_shrinks_no_further_than_asked(suffix):
    message = compressed(cv2.imencode(suffix, BGR)[1])
    np.testing.assert_allclose(decode_image(message, 64), BGR, atol=5)
    np.testing.assert_allclose(decode_image(message, 20), BGR.reshape(24, 2, 32, 2, 3).mean((1, 3)), atol=5)


def test_a_compressed_bayer_mosaic_is_demosaiced():
    message = replace(compressed(cv2.imencode(".png", mosaic("grbg"))[1]), format="bayer_grbg8; png compressed ")
    np.testing.assert_allclose(decode_image(message, 20), BGR, atol=3)


def test_a_header_that_claims_a_huge_size_is_refused():
    png = bytearray(cv2.imencode(".png", BGR)[1])
    png[16:24] = struct.pack(">II", 9000, 9000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    for message in (compressed(png), replace(raw_image(HEAD, BGR, "bgr8"), width=9000, height=9000)):
        with pytest.raises(InputError, match="80,000,000"):
            decode_image(message, 384)


def test_any_damage_gives_a_picture_or_an_input_error():
    rng, outcomes = np.random.default_rng(0), set()
    for index in range(1500):
        if index % 2:
            sizes = {
                name: int(rng.choice([0, 1, 5, 6, 48, 64, 192, 2**32 - 1])) for name in ("width", "height", "step")
            }
            message = raw_image(HEAD, BGR, rng.choice([*ENCODINGS, "32FC1"]), **sizes)
        else:
            data = cv2.imencode((".jpg", ".png")[index % 4 // 2], BGR)[1].ravel()
            data[rng.integers(min(len(data), 300), size=2)] = rng.integers(256, size=2)
            message = compressed(data[: rng.integers(2 * len(data))])
        try:
            outcomes.add(decode_image(message, 384).shape[2])
        except InputError:
            outcomes.add("refused")
    assert outcomes == {3, "refused"}


@pytest.mark.parametrize("encoding", ["rgb8", "bgra8", "mono16", "bayer_rggb8", "bayer_grbg8", "yuv422"])
def test_it_agrees_with_cv_bridge(encoding):
    bridge = pytest.importorskip("cv_bridge", exc_type=ImportError).CvBridge()
    message = raw_image(HEAD, FORMS[encoding], encoding)
    np.testing.assert_allclose(decode_image(message, 384), bridge.imgmsg_to_cv2(message, "bgr8"), atol=1)
