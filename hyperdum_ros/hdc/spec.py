"""The sizes and constants that every form of the gate shares."""

from dataclasses import dataclass

KNOTS = 256  # of a channel's similarity table
KNOT_RANGE = 12.0  # standard deviations to each side; beyond them a value is wholly unfamiliar
SIMILARITY_FLOOR = 0.02  # about the cross-talk of random hypervectors: less than this means nothing
HALF_TRUST_CELLS = 40.0  # a patch with this many supported cells counts for half

# The columns of a reading. One uncertainty for each patch follows them, row by row.
UNCERTAINTY, WEIGHT, CONTEXT, PATCHES = range(4)


@dataclass(frozen=True)
class GateSpec:
    channels: int
    patches: tuple[int, int] = (2, 2)  # rows and columns; each must divide its side of the features
    channel_dimensions: int = 10_000
    patch_dimensions: int = 10_000

    @property
    def patch_count(self) -> int:
        return self.patches[0] * self.patches[1]
