"""ROS 2 and ROS 1 bags: folders, split or compressed, and bare files."""

import heapq
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from datetime import datetime, timezone
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import zstandard
from rosbags.rosbag2.metadata import parse_qos
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from hyperdum_ros.data.bag import END_NS, Bag, Record
from hyperdum_ros.data.storage.blocks import Channel, Data, Storage
from hyperdum_ros.data.storage.mcap import Mcap
from hyperdum_ros.data.storage.ros1 import Ros1
from hyperdum_ros.data.storage.sqlite import Sqlite
from hyperdum_ros.errors import InputError
from hyperdum_ros.messages.boxes import Stamped, from_message, from_wire, has_usual_layout
from hyperdum_ros.messages.typestore import typestore
from hyperdum_ros.sensors.intake import OnError
from hyperdum_ros.sensors.rig import CAMERA_INFO, TF_STATIC
from hyperdum_ros.yaml_files import read_yaml

METADATA = "metadata.yaml"
FORMATS: dict[str, Callable[[Path], Storage]] = {"mcap": Mcap, "db3": Sqlite, "bag": Ros1}
FILE = re.compile(r"(?P<stem>[^.].*?)(_(?P<number>\d+))?\.(?P<format>mcap|db3|bag)(\.active|(?P<packed>\.zstd?))?")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no CDR message begins so


class RosBag(Bag):
    @classmethod
    def drives(cls, path: Path) -> list[Path]:
        if path.is_file():
            return [path.parent] if path.name == METADATA else [path] * bool(FILE.fullmatch(path.name))
        matches = [match for entry in cls._entries(path) if (match := FILE.fullmatch(entry.name))]
        # A recorder that died wrote no metadata.yaml, and numbered its files from 0.
        split = len({match["stem"] for match in matches}) == 1 and any(match["number"] == "0" for match in matches)
        alone = len(matches) == 1 and not any(entry.is_dir() for entry in path.iterdir())
        return [path] * bool(matches and ((path / METADATA).exists() or split or alone))

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        if path.is_file():
            return [path]
        found, listed = cls._entries(path), _listed(path)
        return [file for file in found if file.name in listed] or found

    @staticmethod
    def _entries(folder: Path) -> list[Path]:
        """A file that was being compressed when the power went is there in both forms."""
        files = [file for file in sorted(folder.glob("*")) if FILE.fullmatch(file.name) and file.is_file()]
        return [file for file in files if not (file.suffix.startswith(".zst") and file.with_suffix("").exists())]

    def __init__(self, path: Path) -> None:
        self.path, self._scratch, self._notes = path, ExitStack(), list[str]()
        files = self.files(path)
        parts = {file.name: part for file in files if (part := self._open(file)) and part.blocks}
        if not parts:
            self.close()
            raise InputError(f"{path} is no readable bag. {' '.join(self._notes) or 'It holds no whole message.'}")
        if absent := _listed(path) - {file.name for file in files} - {f"{file.name}.zstd" for file in files}:
            self._notes.append(f"{METADATA} lists {', '.join(sorted(absent))}, which is not there.")
        self._parts = dict(sorted(parts.items(), key=lambda entry: _times_ns(entry[1])))
        self.start_ns, ends_ns = min(_times_ns(p)[0] for p in parts.values()), [_times_ns(p)[1] for p in parts.values()]
        self.duration_ns, self.types, self.counts = max(ends_ns) + 1 - self.start_ns, {}, Counter()
        for part in self._parts.values():
            for number, channel in part.channels.items():
                if part.counts[number]:
                    self.types[channel.topic] = channel.kind
                    self.counts[channel.topic] += part.counts[number]
        self._borrowed = self._borrow() if path.is_file() else []

    def close(self) -> None:
        self._scratch.close()

    def messages(
        self, topics: Collection[str], on_error: OnError | None = None, start_ns: int = 0, stop_ns: int = END_NS
    ) -> Iterator[Record]:
        yield from (record for record in self._borrowed if record[0] in topics and start_ns <= record[2] < stop_ns)
        for time_ns, channel, data in self._raw(topics, start_ns, stop_ns):
            try:
                message = _parsed(channel, data)
            except Exception as error:  # the generated parsers fail in many ways
                if on_error is None:
                    raise self._damage(channel) from error
                on_error(channel.topic, InputError(f"the message is no whole {channel.kind}"))
            else:
                yield channel.topic, message, time_ns

    def boxes(self, topic: str) -> Iterator[Stamped]:
        for time_ns, channel, data in self._raw([topic], 0, END_NS):
            try:
                if not channel.ros1 and has_usual_layout(channel.kind, channel.definition, data):
                    yield from_wire(data, time_ns)
                else:
                    yield from_message(_parsed(channel, data), time_ns)
            except Exception as error:  # as above
                raise self._damage(channel) from error

    @property
    def offers(self) -> dict[str, str]:
        return {
            channel.topic: "reliable" if all(qos.reliability.name == "RELIABLE" for qos in offered) else "best effort"
            for part in self._parts.values()
            for channel in part.channels.values()
            if (offered := parse_qos(channel.qos))
        }

    def notes(self) -> list[str]:
        notes = list(self._notes)
        for name, part in self._parts.items():
            if part.cut:
                end_ns = _times_ns(part)[1]
                when = datetime.fromtimestamp(end_ns // 10**9, timezone.utc).strftime("%Y-%m-%d %H:%M:%S UTC")
                notes.append(
                    f"{name} was cut off. Its last whole message is {(end_ns - self.start_ns) / 1e9:.2f} s into the "
                    f"recording, at {when}."
                )
            if part.damaged:
                notes.append(f"{name} is damaged in {len(part.damaged)} of its blocks, whose messages are lost.")
        return notes

    def _open(self, file: Path) -> Storage | None:
        match, name = FILE.fullmatch(file.name), file.name
        assert match
        try:
            if match["packed"]:
                plain = Path(self._scratch.enter_context(tempfile.TemporaryDirectory())) / file.stem
                with file.open("rb") as source, plain.open("wb") as target:
                    zstandard.ZstdDecompressor().copy_stream(source, target)
                file = plain
            return FORMATS[match["format"]](file)
        except Exception as error:  # each format and codec has errors of its own
            if isinstance(error, OSError) and error.errno and file.stat().st_size:
                raise
            self._notes.append(f"{name} cannot be read: {str(error).rstrip('.') or 'it ends too soon'}.")
            return None

    def _borrow(self) -> list[Record]:
        """A later file of a split recording lacks what was sent only once, which its first file has."""
        match = FILE.fullmatch(self.path.name)
        assert match
        first = self.path.with_name(f"{match['stem']}_0{self.path.name[match.end('number') :]}")
        if not int(match["number"] or 0) or not first.is_file() or any(t.endswith(TF_STATIC) for t in self.types):
            return []
        with suppress(InputError), ExitStack() as stack:
            stack.callback((other := RosBag(first)).close)
            once = [t for t, kind in other.types.items() if t.endswith(TF_STATIC) or kind == CAMERA_INFO]
            once = [topic for topic in once if topic not in self.types]
            records = [(topic, message, self.start_ns) for topic, message, _ in other.messages(once)]
            self.types |= {topic: other.types[topic] for topic in once}
            self._notes += [f"{', '.join(once)} was taken from {first.name}."] * bool(once)
            return records
        return []

    def _raw(self, topics: Collection[str], start_ns: int, stop_ns: int) -> Iterator[tuple[int, Channel, Data]]:
        def of(part: Storage) -> Iterator[tuple[int, Channel, Data]]:
            wanted = {number for number, channel in part.channels.items() if channel.topic in topics}
            for time_ns, number, data in part.messages(wanted, start_ns, stop_ns):
                channel = part.channels[number]
                if data[:4] == ZSTD_MAGIC and not channel.ros1:  # rosbag2's compression of each message
                    with suppress(zstandard.ZstdError):  # and then it does not parse
                        data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
                yield time_ns, channel, data

        lanes: list[list[Storage]] = []  # files follow one another, unless several recorders ran at once
        for part in self._parts.values():
            lane = next((lane for lane in lanes if _times_ns(lane[-1])[1] <= _times_ns(part)[0]), None)
            lanes.append([part]) if lane is None else lane.append(part)
        return heapq.merge(*(chain.from_iterable(map(of, lane)) for lane in lanes), key=lambda raw: raw[0])

    def _damage(self, channel: Channel) -> InputError:
        if not channel.definition and channel.kind not in typestore().types:
            return InputError(
                f"{self.path} does not define {channel.kind}. Record {channel.topic} as MCAP, which does."
            )
        return InputError(f"{self.path} has a damaged message on {channel.topic}.")


def _listed(folder: Path) -> set[str]:
    """The files that metadata.yaml names. Nothing else in it is needed, and a power loss may have emptied it."""
    with suppress(InputError, KeyError, TypeError):
        return {
            Path(name).name
            for name in read_yaml(folder / METADATA)["rosbag2_bagfile_information"]["relative_file_paths"]
        }
    return set()


def _times_ns(part: Storage) -> tuple[int, int]:
    return min(block.start_ns for block in part.blocks), max(block.end_ns for block in part.blocks)


def _parsed(channel: Channel, data: Data) -> Any:
    store = _store(channel.kind, channel.definition) if channel.definition else typestore()
    message: Any = (store.deserialize_ros1 if channel.ros1 else store.deserialize_cdr)(data, channel.kind)
    if hasattr(message, "K"):  # ROS 1 spells CameraInfo's matrices in capitals
        message.d, message.k, message.r, message.p = message.D, message.K, message.R, message.P
    return message


@cache
def _store(kind: str, definition: str) -> Typestore:
    """Made when a message is first read, so that a type which nobody reads cannot fail."""
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg(definition, kind))
    return store
