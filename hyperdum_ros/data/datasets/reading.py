"""Reading a dataset's files, so that whatever is wrong with one gives an error that names it."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Camera
from hyperdum_ros.sensors.limits import MAX_PIXELS

type JsonObject = dict[str, Any]

MAX_MAGNITUDE = 100_000_000  # of any coordinate, angle or calibration. No two places on Earth are so many metres apart.
MAX_OBJECT_M = 1000  # which leaves room for a train


@contextmanager
def reading(file: Path) -> Iterator[Path]:
    """Turn the errors that come of a file's content, within this block, into an InputError that names the file."""
    try:
        yield file
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror or error}") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{file} is not valid JSON: {error}") from error
    except KeyError as error:
        raise InputError(f"{file} lacks {error}") from error
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise InputError(f"{file} is not in the dataset's format: {error}") from error


def finite_array(values: Any) -> NDArray:
    """Return the values as floats. Call it within `reading`: it refuses null and NaN, which NumPy would accept."""
    array = np.array(values, float)
    if not np.isfinite(array).all():
        raise ValueError("a number is missing or not finite")
    if (np.abs(array) > MAX_MAGNITUDE).any():
        raise ValueError(f"a number is beyond ±{MAX_MAGNITUDE:,}")
    return array


def check_sizes(sizes_m: NDArray) -> None:
    """Raise a ValueError for a label's length, width or height that no object has."""
    if (sizes_m < 0).any() or (sizes_m > MAX_OBJECT_M).any():
        raise ValueError(f"a box has a size under 0 or over {MAX_OBJECT_M:,} m")


def consistent_dict(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Return the pairs as a dict. Call it within `reading`: it refuses a key that has two different values.

    `dict` alone would silently let a copied entry replace the first.
    """
    by_key = dict(pairs)
    if len(by_key) < len(pairs):
        for key, value in pairs:
            if value is not by_key[key] and value != by_key[key]:  # NaN differs even from itself
                raise ValueError(f"'{key}' is given twice, with different values")
    return by_key


def checked_camera(size: Any, intrinsics: Any, distortion: Any = (), fisheye: bool = False) -> Camera:
    """Return a camera from a file's values. Call it within `reading`. It has no pose, which is sent as a transform."""
    width, height = map(int, size)
    fx, fy, cx, cy = finite_array(intrinsics).tolist()
    if not 0 < width * height <= MAX_PIXELS or width < 0:
        raise ValueError(f"a camera has {width} x {height} pixels; the limit is {MAX_PIXELS:,}")
    return Camera(
        size=(width, height),
        intrinsics=(fx, fy, cx, cy),
        base_from_camera=(),
        distortion=tuple(finite_array(distortion).tolist()),
        fisheye=fisheye,
    )


def read_json(file: Path, keep: Callable[[JsonObject], bool] | None = None) -> Any:
    """Return a JSON file's content. An object that `keep` rejects becomes None at once, and so takes no memory."""

    def make_object(pairs: Sequence[tuple[str, Any]]) -> JsonObject | None:
        parsed = consistent_dict(pairs)
        return parsed if keep is None or keep(parsed) else None

    with reading(file):
        return json.loads(file.read_bytes(), object_pairs_hook=make_object)


def read_split_list(file: Path) -> list[str]:
    """Return the names in a text file that lists a split's frames or scenes, each name once."""
    with reading(file):
        names = file.read_text("utf-8-sig").split()
    return list(dict.fromkeys(names))
