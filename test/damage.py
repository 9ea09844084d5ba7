"""Seeded damage to files and messages, for the property tests of their readers."""

import re

import numpy as np

from hyperdum_ros.errors import InputError

HEADER_BYTES = 800  # half of all damage falls here, where the sizes are stated
EXTREME_SIZES = (b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\xff\xff\xff\0", b"\0\0\0\0")
NUMBER = re.compile(rb"-?\d[\d.e+-]*")
ODD_VALUES = (b"1e300", b"-1e300", b"-1", b"null", b"NaN", b"[]", b"{}", b'"x"', b"9" * 30, b"")


def damaged_bytes(data, count):
    """Yield copies of the data that are cut short, have a byte changed, or have an extreme size written into them."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        place = rng.integers(rng.choice([len(data), min(len(data), HEADER_BYTES)]))
        patch = [None, rng.bytes(1), EXTREME_SIZES[rng.integers(len(EXTREME_SIZES))]][rng.integers(3)]
        yield data[:place] if patch is None else data[:place] + patch + data[place + len(patch) :]


def damaged_text(data, count):
    """Yield what `damaged_bytes` does, and as many copies in which a number has become something else."""
    yield from damaged_bytes(data, count)
    rng = np.random.default_rng(0)
    numbers = list(NUMBER.finditer(data))
    for _ in range(count):
        number = numbers[rng.integers(len(numbers))]
        yield data[: number.start()] + ODD_VALUES[rng.integers(len(ODD_VALUES))] + data[number.end() :]


def readable_versions(file, versions, read):
    """Write each version into the file, and return what `read` gives for those that it does not refuse by name."""
    values = []
    refusals = []
    for version in versions:
        file.write_bytes(version)
        try:
            values.append(read())
        except InputError as error:
            refusals.append(str(error))
    assert values
    assert refusals
    assert all(file.name in refusal for refusal in refusals)
    return values
