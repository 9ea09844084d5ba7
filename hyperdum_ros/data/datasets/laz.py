"""Reading a LAZ file, having checked the counts in it for which laspy and lazrs would allocate memory unchecked."""

import io
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.sensors.limits import MAX_CLOUD_BYTES, MAX_POINTS

# Of the LAS header: the offset of the points, the number of variable-length records (VLRs), and the points' format
LAYOUT = struct.Struct("<96xIIB")
VLR_HEADER_BYTES = 54
COMPRESSED_FORMATS = 0x80  # a bit of the points' format
TABLE_OFFSET = struct.Struct("<q")  # of the table of chunks. It comes before the points.
TABLE_HEADER = struct.Struct("<4xI")  # the number of chunks
OFFSET_AT_THE_END = -1  # from a writer that could not seek back
DAMAGED = "it is damaged or cut short"


def read_laz(file: Path) -> NDArray:
    """Return (N, 4) x, y, z and intensity. Call it within `reading`."""
    import laspy  # only one dataset needs it, and it is slow to import

    content = file.read_bytes()
    try:
        _check_counts(content)
        # The parallel decoder would also trust the size of each chunk.
        with laspy.open(io.BytesIO(content), read_evlrs=False, laz_backend=laspy.LazBackend.Lazrs) as reader:
            count = reader.header.point_count
            if count > MAX_POINTS:
                raise ValueError(f"it has {count:,} points; the limit is {MAX_POINTS:,}")
            if count * reader.header.point_format.size > MAX_CLOUD_BYTES:
                raise ValueError(f"its points take over {MAX_CLOUD_BYTES:,} bytes, which is the limit")
            scan = reader.read()
    except struct.error as error:
        raise ValueError(DAMAGED) from error
    except laspy.LaspyException as error:
        raise ValueError(error) from error
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # of the decoder's Rust code, whose class cannot be imported
            raise ValueError(DAMAGED) from error
        raise
    with np.errstate(over="raise", invalid="raise"):  # from a damaged scale
        return np.c_[scan.xyz, scan.intensity]


def _check_counts(content: bytes) -> None:
    """Raise a ValueError if the file states more records or chunks than it has room for."""
    points_offset, record_count, point_format = LAYOUT.unpack_from(content)
    if not record_count * VLR_HEADER_BYTES <= points_offset <= len(content):
        raise ValueError(DAMAGED)
    if not point_format & COMPRESSED_FORMATS:
        return
    (table_offset,) = TABLE_OFFSET.unpack_from(content, points_offset)
    if table_offset == OFFSET_AT_THE_END:
        (table_offset,) = TABLE_OFFSET.unpack_from(content, -TABLE_OFFSET.size)
    if table_offset <= points_offset:
        raise ValueError(DAMAGED)
    (chunk_count,) = TABLE_HEADER.unpack_from(content, table_offset)
    if chunk_count > len(content):
        raise ValueError(DAMAGED)
