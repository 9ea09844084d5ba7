"""Reading the YAML that people edit, with rig files as the example."""

from pathlib import Path

import numpy as np
import pytest

from hyperdum_ros.errors import InputError
from hyperdum_ros.sensors.discovery import find_rig
from hyperdum_ros.sensors.rig_file import read_rig_file
from hyperdum_ros.settings import Settings

EXAMPLE = Path(__file__).parents[1] / "config/rig.example.yaml"
TEXT = EXAMPLE.read_text()
# Each of 12 levels merges the level before it 9 times.
ALIAS_BOMB = "a0: &a0 {k: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [{f'*a{i},' * 9}]}}\n" for i in range(12))


@pytest.fixture
def read(tmp_path):
    """Return a function that reads a rig file with the given text or bytes."""

    def rig_of(content):
        (tmp_path / "rig.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rig_file(str(tmp_path / "rig.yaml"))

    return rig_of


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_read(read, encoding):
    assert read(TEXT.replace("\n", "\r\n").encode(encoding)) == read_rig_file(str(EXAMPLE))


def test_a_number_may_be_written_in_any_form(read):
    text = TEXT.replace("fx: 480.0", "fx: 48e1").replace("480.0", "480").replace("768", "768.0")
    assert read(text) == read_rig_file(str(EXAMPLE))


def test_a_leading_zero_does_not_mean_octal(read):
    rig = read("frames:\n  a: {xyz: [1, 2, 3], rpy_deg: [-010, 045, 090]}\n")
    assert rig.frames["a"].rpy_deg == (-10, 45, 90)


def test_an_alias_may_be_merged_into_a_block(read):
    rig = read("frames:\n  a: &a {xyz: [1, 2, 3], rpy_deg: [-010, 045, 090]}\n  b: {<<: *a, parent: a}\n")
    assert rig.frames["b"].rpy_deg == (-10, 45, 90)
    assert rig.frames["b"].parent == "a"


def test_a_heading_may_have_nothing_under_it(read):
    assert read("frames:\n  a: {xyz: [1, 2, 3], rpy_deg: [0, 0, 0]}\ncameras:\n").cameras == {}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.replace("fy:", "fx:"), "'fx' is given twice at line 16"),
        (TEXT.replace("cx:", "c_x:"), r"compressed\.c_x: unknown key; .*cx: it is missing"),
        (TEXT.replace("    cy", "\tcy"), "line 18.*spaces in place of the tab"),
        (TEXT.replace("parent: ", "parent:\N{NO-BREAK SPACE}"), "Line 4 has a no-break space"),
        (TEXT.replace("383.5", ""), "cx: it is empty"),
        (TEXT.replace("383.5", "383,5"), r"cx: .*\(found '383,5'\)"),
        (TEXT.replace("125.0", "1:25"), r"cy: .*\(found '1:25'\)"),
        (TEXT.replace("fy: 480.0", "fy: 0.004"), "fy, in pixels, has 0.004"),
        (TEXT.replace("1.85", "1850"), "lidar: xyz, in metres, has 1850"),
        (TEXT.replace("base_link", "2027-13-01"), "month.*line 4"),
        (TEXT.replace("metres", "mètres").encode("latin-1"), "Save it as UTF-8"),
        (ALIAS_BOMB, "over 1,000,000 values"),
        ("frames: &a [*a]", "over 1,000,000 values"),
        ("[" * 600, "too deeply"),
        ("#" * 4_000_001, "the limit is 4,000,000"),
        ("!!python/name:os.getcwd", "constructor"),
    ],
    ids=lambda value: str(value[-24:]),
)
def test_a_mistake_is_named_with_its_file(read, content, cause):
    with pytest.raises(InputError, match=rf"rig\.yaml.*{cause}"):
        read(content)


def test_any_damage_gives_a_rig_or_an_input_error(read):
    rng = np.random.default_rng(0)
    pieces = [*"[]{}:,-?&*!|>'\"%\t\n\0", "!!int ", "!!bool ", "!!timestamp ", "!!set ", "<<: ", ".inf", "0x", "~"]
    after_spaces = [index + 1 for index, letter in enumerate(TEXT) if letter == " "]
    outcomes = set()
    for _ in range(200):
        start = rng.choice(after_spaces)
        piece = rng.choice(pieces)
        end = start + rng.integers(3)
        try:
            edges = read(TEXT[:start] + piece + TEXT[end:]).edges()
        except InputError:
            outcomes.add("refused")
        else:
            assert all(np.isfinite(pose).all() for _, pose in edges.values())
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_a_lens_for_a_misspelt_topic_is_pointed_out():
    rig = find_rig({"/points": "sensor_msgs/msg/PointCloud2"}, Settings(), ["/camra/image"])
    assert rig.problems == ("The rig file has a lens for /camra/image, and there is no such image topic",)
