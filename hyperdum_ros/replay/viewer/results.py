"""Finding a drive's results, and the drive that they were made from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hyperdum_ros.data.bags.bag import Bag
from hyperdum_ros.data.results import OF_DRIVE, OF_FLEET, SUMMARY
from hyperdum_ros.errors import InputError
from hyperdum_ros.replay.records import FRAMES
from hyperdum_ros.replay.summaries import JsonDict, read_summary

MAX_LISTED_DRIVES = 8  # in a message


def open_results(path: Path) -> tuple[Path, JsonDict]:
    """Return the folder and the summary of one drive's results, given that folder, a file in it or a fleet of one."""
    folder = path.parent if path.is_file() else path
    if fleet := read_summary(folder, OF_FLEET):
        names = list(fleet["drives"])
        if not names:
            raise InputError(f"{folder} has no drive's results, since every drive failed.")
        if len(names) > 1:
            listed = "\n".join(f"  {folder / name}" for name in names[:MAX_LISTED_DRIVES])
            raise InputError(f"{folder} has the results of {len(names)} drives. Give one's folder, such as:\n{listed}")
        folder = folder / names[0]

    summary = read_summary(folder, OF_DRIVE)
    if not summary and (folder / SUMMARY).is_file() and (folder / FRAMES).is_file():
        raise InputError(f"{folder / SUMMARY} is damaged. Replay the bag again.")
    if not summary:
        raise InputError(f"{folder} has no {SUMMARY} of a replay. Give the --out folder of `replay` or `evaluate`.")
    if not (folder / FRAMES).is_file():
        raise InputError(f"{folder} has no {FRAMES}, so it has no frames to show. Run `hyperdum replay` on the bag.")
    return folder, summary


def find_drive(folder: Path, summary: JsonDict) -> Path:
    """Return the drive where it was when it was replayed, or else one of its name beside the results."""
    recorded = summary.get("source", {}).get("path")
    if recorded and Path(recorded).exists():
        return Path(recorded)
    if nearby := _find_nearby(folder, summary["bag"]):
        return nearby
    where = f"is no longer at {recorded}" if recorded else f"is {summary['bag']}, and they do not say where it is"
    raise InputError(f"The bag of the results in {folder} {where}. Give its path with --bag.")


def find_rig_file(folder: Path, recorded: str) -> str:
    """Return the rig file in the same way. It is empty if the replay had none."""
    if not recorded or Path(recorded).exists():
        return recorded
    if nearby := _find_nearby(folder, Path(recorded).name):
        return str(nearby)
    raise InputError(f"The rig file of the results in {folder} is no longer at {recorded}. Put it beside that folder.")


def check_sensors(bag: Bag, summary: JsonDict) -> None:
    """Refuse a bag that lacks a sensor which the results have data of, since it must be another drive."""
    for topic, sensor in summary["sensors"].items():
        had_data = sensor["frames"].keys() != {"missing"}
        if had_data and topic not in bag.types:
            raise InputError(f"{bag.path} has no {topic}, as these results do. Give the replayed bag, by --bag.")


@contextmanager
def reading_results(folder: Path) -> Iterator[None]:
    """Turn the errors that come of a missing or altered key, within this block, into an InputError."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The results in {folder} are damaged ({error!r}). Replay the bag again.") from error


def _find_nearby(folder: Path, name: str) -> Path | None:
    """Return what has that name beside the results, beside their fleet's, or in the working folder."""
    for parent in (*folder.resolve().parents[:2], Path()):
        candidate = parent / name
        if candidate.exists() and not (candidate / SUMMARY).exists():  # a fleet names each drive's results after it
            return candidate
    return None
