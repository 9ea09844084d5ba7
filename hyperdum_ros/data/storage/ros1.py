"""ROS 1's bag format 2.0. Its index at the end is not needed: every chunk is followed by one of its own."""

import bz2
from collections.abc import Iterator, Set
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import lz4.frame
import numpy as np
from rosbags.rosbag1.reader import Header, ReaderError, RecordType, normalize, read_uint32
from rosbags.typesys.msg import normalize_msgtype

from hyperdum_ros.data.storage.blocks import Block, Channel, Raw, Storage, written_size

MAGIC = b"#ROSBAG V2.0\n"
CODECS = {"bz2": bz2.BZ2Decompressor, "lz4": lz4.frame.LZ4FrameDecompressor}


class Ros1(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        size = written_size(path)
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise ValueError("it does not begin as a ROS 1 bag of version 2.0 does")
            head, _ = next(_records(file, size))
            if head.get("encryptor"):
                raise ValueError("it is encrypted")
            self.cut = not 0 < head.get_uint64("index_pos") < size
            chunk, entries = None, dict[int, np.ndarray]()
            file.seek(len(MAGIC))
            first = file.tell()
            for head, length in _records(file, size):
                if (kind := head.get_uint8("op")) == RecordType.CHUNK:
                    self._add(chunk, entries)
                    chunk, entries = (first, file.tell() + length), {}
                elif kind == RecordType.IDXDATA and length == 12 * head.get_uint32("count"):
                    entries[head.get_uint32("conn")] = np.frombuffer(file.read(length), "<u4").reshape(-1, 3)
                    file.seek(-length, 1)
                first = file.tell() + length
            self._add(chunk, {} if self.cut else entries)

    def read(self, block: Block, wanted: Set[int]) -> Iterator[Raw]:
        return (raw for raw in self._unpack(block.first, block.last) if raw[1] in wanted)

    def _add(self, chunk: tuple[int, int] | None, entries: dict[int, np.ndarray]) -> None:
        """A chunk is unpacked only if it has no index, or brings a new connection."""
        if chunk and entries and entries.keys() <= self.channels.keys():
            self.counts.update({channel: len(rows) for channel, rows in entries.items()})
            times_ns = np.concatenate(list(entries.values())) @ np.array([10**9, 1, 0])
            self._index(*chunk, chunk[1] - chunk[0], times_ns.tolist(), entries)
        elif chunk:
            try:
                self._count(*chunk, chunk[1] - chunk[0], self._unpack(*chunk))
            except Exception as error:
                self._lose(chunk[0], error)

    def _unpack(self, first: int, last: int) -> Iterator[Raw]:
        with self.path.open("rb") as file:
            file.seek(first)
            for head, length in _records(file, last):
                if head.get_uint8("op") == RecordType.CHUNK:
                    codec, data = CODECS.get(head.get_string("compression")), file.read(length)
                    yield from self._contents(codec().decompress(data) if codec else data)

    def _contents(self, data: bytes) -> Iterator[Raw]:
        stream = BytesIO(data)
        for head, length in _records(stream, len(data), only_whole=True):
            content, number = stream.read(length), head.get_uint32("conn")
            if head.get_uint8("op") == RecordType.MSGDATA:
                yield head.get_time("time"), number, content
            else:
                about = Header.read(BytesIO(length.to_bytes(4, "little") + content))
                kind, definition = normalize_msgtype(about.get_string("type")), about.get_string("message_definition")
                self.channels[number] = Channel(normalize(head.get_string("topic")), kind, definition, ros1=True)


def _records(stream: BinaryIO, end: int, only_whole: bool = False) -> Iterator[tuple[Header, int]]:
    """Each header, and the length of the data at which the stream then stands."""
    while stream.tell() < end:
        try:
            head, length = Header.read(stream), read_uint32(stream)
            still_open = head.get_uint8("op") == RecordType.CHUNK and not length  # the length is filled in at its close
        except (ReaderError, UnicodeError):
            return
        start = stream.tell()
        if start > end or (only_whole and start + length > end):
            return
        length = end - start if still_open else min(length, end - start)
        yield head, length
        stream.seek(start + length)
