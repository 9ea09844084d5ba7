"""Pieces of little-endian CDR, for the messages that have too many parts to be made as objects."""

import struct
from functools import lru_cache

PREFIX_BYTES = 4  # CDR aligns each number to its own size, counted from the end of this prefix
LENGTH = struct.Struct("<I")  # of a list or a string


def padding_before_float(offset: int) -> bytes:
    """Return the zeros that align a float64 which would begin at that byte of the message."""
    return bytes((PREFIX_BYTES - offset) % 8)


def padding_before_length(offset: int) -> bytes:
    """Return the zeros that align a length, or any other number of 32 bits, which would begin at that byte."""
    return bytes(-offset % 4)


@lru_cache(maxsize=4096)
def pack_string(text: str) -> bytes:
    """Return a string with its length before it and a zero after it."""
    terminated = text.encode() + b"\0"
    return LENGTH.pack(len(terminated)) + terminated
