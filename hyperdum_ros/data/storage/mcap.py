"""MCAP, with ROS 2 or ROS 1 messages."""

import struct
import zlib
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import lz4.frame
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.summary import Summary
from rosbags.typesys.msg import normalize_msgtype

from hyperdum_ros.data.storage.blocks import Block, Channel, Data, Raw, Storage, written_size

MAGIC = b"\x89MCAP0\r\n"
RECORD, MESSAGE, CHUNK = struct.Struct("<BQ"), struct.Struct("<H4xQ8x"), struct.Struct("<16xQII")


class Mcap(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with path.open("rb") as file:
            reader = SeekingReader(file)
            file.seek(-len(MAGIC), 2)
            self.cut = file.read() != MAGIC
            summary = None
            with suppress(Exception):  # whatever is wrong with the file's own index, the messages can do without
                summary = None if self.cut else reader.get_summary()
            if not (summary and self._adopt(summary)):
                summary = self._scan(file)
        for number, channel in summary.channels.items():
            if schema := summary.schemas.get(channel.schema_id):
                definition = schema.data.decode(errors="replace") * (schema.encoding in ("ros1msg", "ros2msg"))
                ros1, qos = channel.message_encoding == "ros1", channel.metadata.get("offered_qos_profiles", "")
                kind = normalize_msgtype(schema.name) if schema.name.count("/") == 1 else schema.name
                self.channels[number] = Channel(channel.topic, kind, definition, ros1, qos)

    def read(self, block: Block, wanted: Set[int]) -> Iterator[Raw]:
        with self.path.open("rb") as file:
            for _, opcode, content, whole in _records(file.read, file.seek(block.first), block.last):
                messages = (
                    _message(inner) for kind, inner in _inside(opcode, content, whole) if kind == Opcode.MESSAGE
                )
                yield from (raw for raw in messages if raw[1] in wanted)

    def _adopt(self, summary: Summary) -> bool:
        """Every part of the file's own index is optional."""
        counts = summary.statistics and summary.statistics.channel_message_counts
        if not (counts and summary.chunk_indexes and summary.schemas and summary.channels):
            return False
        self.counts.update(counts)
        for chunk in sorted(summary.chunk_indexes, key=lambda chunk: chunk.chunk_start_offset):
            first, times_ns = chunk.chunk_start_offset, (chunk.message_start_time, chunk.message_end_time)
            if chunk.message_index_offsets or 0 < times_ns[1] >= times_ns[0]:  # one may hold only definitions
                channels = chunk.message_index_offsets or summary.channels
                self._index(first, first + chunk.chunk_length, chunk.uncompressed_size, times_ns, channels)
        return True

    def _scan(self, file: BinaryIO) -> Summary:
        found = Summary()
        for first, opcode, content, whole in _records(file.read, file.seek(len(MAGIC)), written_size(self.path)):
            try:
                messages = []
                for kind, inner in _inside(opcode, content, whole):
                    if kind == Opcode.MESSAGE:
                        messages.append(_message(inner))
                    elif kind == Opcode.SCHEMA:
                        schema = records.Schema.read(ReadDataStream(BytesIO(inner)))
                        found.schemas[schema.id] = schema
                    elif kind == Opcode.CHANNEL:
                        channel = records.Channel.read(ReadDataStream(BytesIO(inner)))
                        found.channels[channel.id] = channel
                self._count(first, file.tell(), sum(len(raw[2]) for raw in messages), messages)
            except Exception as error:
                if whole:
                    self._lose(first, error)
        return found


def _records(read: Callable[[int], Data], first: int, end: int) -> Iterator[tuple[int, int, Data, bool]]:
    """Each one's place, opcode and content, and whether that is whole. The mcap library gives up on one that is not."""
    while first + RECORD.size <= end:
        opcode, length = RECORD.unpack(read(RECORD.size))
        if opcode in (0, Opcode.DATA_END):
            return
        content = memoryview(read(min(length, end - first - RECORD.size)))
        yield first, opcode, content, len(content) == length
        first += RECORD.size + length


def _inside(opcode: int, content: Data, whole: bool) -> Iterator[tuple[int, Data]]:
    """The whole records in a chunk, or else the record itself. They are views: a scan is megabytes."""
    if opcode == Opcode.CHUNK:
        size, checksum, name_length = CHUNK.unpack_from(content)
        codec, data = content[CHUNK.size : CHUNK.size + name_length], content[CHUNK.size + name_length + 8 :]
        if codec == b"zstd":
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        elif codec:
            data = lz4.frame.LZ4FrameDecompressor().decompress(data)
        if whole and (len(data) != size or (checksum and zlib.crc32(data) != checksum)):
            raise ValueError("a chunk fails its check")
        rest = memoryview(data)

        def take(count: int) -> Data:
            nonlocal rest
            taken, rest = rest[:count], rest[count:]
            return taken

        yield from ((kind, inner) for _, kind, inner, intact in _records(take, 0, len(data)) if intact)
    elif whole:
        yield opcode, content


def _message(content: Data) -> Raw:
    channel, time_ns = MESSAGE.unpack_from(content)
    return time_ns, channel, content[MESSAGE.size :]
