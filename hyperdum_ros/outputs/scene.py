"""How obstacles, free space and visibility are published and recorded."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hyperdum_ros.messages import rasters
from hyperdum_ros.scene.obstacles import REACH_M
from hyperdum_ros.scene_types import Scene
from hyperdum_ros.tasks.task import Topic

DIGITS = 2  # of a length in a record, which is then to the centimetre


def scene_topics(head: Any, scene: Scene) -> Iterator[Topic]:
    """Yield a scene's topics. The grid and the visibility always have a message, so that no stale free space stays."""
    # An empty cloud says that nothing is in the way, so there is none unless a trusted beam has looked.
    has_looked = len(scene.obstacle_points) > 0 or any(sight.ranges_m.any() for sight in scene.sights)
    make_cloud = partial(rasters.point_cloud, head, scene.obstacle_points) if has_looked else None
    yield Topic("obstacles", "sensor_msgs/PointCloud2", make_cloud)
    yield Topic("grid", "nav_msgs/OccupancyGrid", partial(rasters.occupancy_grid, head, scene.grid))
    yield Topic("visibility", "sensor_msgs/LaserScan", partial(rasters.laser_scan, head, scene.visibility_m, REACH_M))


def scene_record(scene: Scene) -> dict[str, Any]:
    """Return a scene's keys of a line of frames.jsonl. All corners are rounded at once, which is far faster."""
    outlines = [obstacle.outline for obstacle in scene.obstacles]
    corners = np.concatenate([np.zeros((0, 2)), *outlines]).round(DIGITS).tolist()
    heights_m = np.round([obstacle.height for obstacle in scene.obstacles], DIGITS).tolist()
    spans = pairwise(accumulate(map(len, outlines), initial=0))
    obstacles = [
        {"outline": corners[start:end], "height": height_m}
        for (start, end), height_m in zip(spans, heights_m, strict=True)
    ]
    return {"obstacles": obstacles, "visibility_m": scene.visibility_m.astype(float).round(DIGITS).tolist()}
