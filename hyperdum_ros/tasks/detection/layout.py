"""The sizes and channel orders on which the task and the network agree."""

from dataclasses import dataclass, replace
from typing import Self

MAX_CLASSES = 254  # of any model
HISTORY = "history"  # the name of the raster of earlier scans, among the inputs
RASTER_CHANNELS = 16
HEAD_STRIDE = 2  # raster cells to one cell of the fused map
CYLINDRICAL_STRIDE = 8  # pixels of a cylindrical image to one camera feature
CYLINDRICAL_PATCH = (32, 48)  # rows and columns of a cylindrical image that share one uncertainty
DEPTH_CUES = 2  # an object's size in the image, and where it meets the road
DEPTH_BINS = 48  # of each cue

# The head's channels.
HEAT = 0  # the logit that an object is centred here
OFFSET = slice(1, 3)  # from the cell's centre to the box's, in metres
Z = 3  # of the box's centre, in metres
LOG_SIZE = slice(4, 7)  # length, width and height
AXIS = slice(7, 9)  # cos and sin of twice the yaw: exact even where front and back look alike
HEADING = slice(9, 11)  # a vector whose part along the axis is the log odds that this end is the front
LOG_SPREAD = slice(11, 13)  # Laplace scale of the centre, along and across the box
AWAY = 13  # more of those log odds, for the end that is farther away: a camera tells a rear from a front
CLASSES = 14  # the classes' logits are from here on


@dataclass(frozen=True)
class Layout:
    """The detector's classes, and the sizes of its inputs. The fields are keys of the card."""

    classes: tuple[str, ...] = ("car", "truck", "pedestrian", "cyclist")
    cell_m: float = 0.4
    cells: int = 256  # a side of the raster, centred on the base frame
    strip_width: int = 384  # of a cylindrical image, in pixels
    strip_height: int = 96
    history_s: float = 0.0  # how far back the head also reads earlier scans; 0 for a model that reads none

    @property
    def range_m(self) -> float:
        return self.cell_m * self.cells / 2

    @property
    def head_cell_m(self) -> float:
        return self.cell_m * HEAD_STRIDE

    @property
    def coarse(self) -> Self:
        """The layout of a raster whose cells are the head's, as are the radars' and the earlier scans'."""
        return replace(self, cell_m=self.head_cell_m, cells=self.cells // HEAD_STRIDE)

    @property
    def feature_size(self) -> tuple[int, int]:
        """Rows and columns of one camera's features."""
        return self.strip_height // CYLINDRICAL_STRIDE, self.strip_width // CYLINDRICAL_STRIDE

    @property
    def camera_patches(self) -> tuple[int, int]:
        """Rows and columns of one camera's patches."""
        patch_height, patch_width = CYLINDRICAL_PATCH
        return self.strip_height // patch_height, self.strip_width // patch_width
