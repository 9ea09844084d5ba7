"""Random surroundings of a lidar, as upright boxes. The road or the corridor runs along x."""

import math

from numpy.random import Generator

from hyperdum_ros.data.obstacles import Obstacle

GROUND_CLEARANCE_M = 0.3  # of a van or a truck
FOUNDATION_M = -8.0  # walls reach this far down, so that they also stand on a road that falls away
NEAREST_WALL_M = 0.8
LONG_M = 400.0


def close_obstacles(rng: Generator) -> list[Obstacle]:
    """Return what now and then hides much of the view, in any direction: vans and trucks, walls, or a tunnel."""
    yaw = rng.uniform(-math.pi, math.pi)
    obstacles = []
    for _ in range(rng.choice(4, p=[0.65, 0.2, 0.1, 0.05])):
        truck = _alongside(rng.uniform(1.2, 6), rng.uniform(2, 14), GROUND_CLEARANCE_M, rng.uniform(1.4, 4))
        obstacles.append(_turned(truck._replace(x_m=rng.uniform(-4, 4)), rng.uniform(-math.pi, math.pi)))
    wall_count = rng.choice(3, p=[0.8, 0.14, 0.06])
    for side in range(wall_count):
        distance_m = NEAREST_WALL_M * math.exp(rng.uniform(0, 2))
        wall = _alongside(distance_m, rng.uniform(10, 120), FOUNDATION_M, rng.uniform(1, 8))
        obstacles.append(_turned(wall._replace(x_m=rng.uniform(-8, 8)), yaw + side * math.pi))
    if wall_count == 2 and rng.random() < 0.4:
        obstacles.append(_turned(_ceiling(rng.uniform(3.5, 6), width_m=12), yaw))
    return obstacles


def outdoors(rng: Generator) -> list[Obstacle]:
    """Return a street or a country road, with kerbs, buildings, trees, poles, people and vehicles."""
    obstacles = []
    for side in (-1, 1):
        kerb_m = rng.uniform(2, 10)
        height_m = rng.uniform(0.4, 1.1) if rng.random() < 0.25 else 0.12  # a barrier or a kerb
        obstacles.append(Obstacle(0, side * (kerb_m + 1), 0, LONG_M, 2, 0, height_m, depth_m=rng.exponential(0.1)))
        for _ in range(rng.integers(7) if rng.random() < 0.7 else 0):
            y_m = side * (kerb_m + rng.uniform(7, 25))
            length_m = rng.uniform(8, 40)
            top_m = rng.uniform(3, 20)
            building = Obstacle(rng.normal(0, 35), y_m, rng.normal(0, 0.05), length_m, 10, FOUNDATION_M, top_m)
            obstacles.append(building._replace(depth_m=rng.exponential(0.1)))
        for _ in range(rng.integers(10)):
            obstacles += _plant(rng.normal(0, 25), side * (kerb_m + 1 + rng.exponential(7)), rng)
        for _ in range(rng.integers(8)):
            is_pole = rng.random() < 0.5
            width_m = rng.uniform(0.08, 0.3) if is_pole else rng.uniform(0.3, 0.55)
            top_m = rng.uniform(1, 8) if is_pole else rng.uniform(1.2, 1.9)
            y_m = side * (kerb_m + rng.uniform(-1, 3))
            obstacles.append(Obstacle(rng.normal(0, 18), y_m, rng.uniform(0, 3), width_m, width_m, 0, top_m))
        for _ in range(rng.integers(6)):
            obstacles += _car(rng.normal(0, 22), side * rng.uniform(2, kerb_m + 1), rng)
    return obstacles + close_obstacles(rng)


def indoors(mount_height_m: float, rng: Generator) -> list[Obstacle]:
    """Return a corridor, a room or a hall, with its ceiling, pillars, shelves and furniture."""
    ceiling_m = max(rng.uniform(2.3, 7), mount_height_m + 0.4)
    half_length_m = 3 * math.exp(rng.uniform(0, 2.5))
    half_width_m = 1.3 * math.exp(rng.uniform(0, 2.6))
    obstacles = [_ceiling(ceiling_m, LONG_M)]
    for quarter, distance_m in enumerate([half_width_m, half_length_m] * 2):
        wall = _alongside(distance_m * rng.uniform(0.6, 1.4), LONG_M, FOUNDATION_M, ceiling_m)
        obstacles.append(_turned(wall, quarter * math.pi / 2))
    for _ in range(rng.integers(25)):
        x_m = half_length_m * rng.uniform(-1, 1)
        y_m = half_width_m * rng.uniform(-1, 1)
        length_m = rng.uniform(0.2, 3)
        if math.hypot(x_m, y_m) < 1.3 + length_m / 2:
            continue
        top_m = ceiling_m if rng.random() < 0.2 else rng.uniform(0.4, 2.2)
        bottom_m = top_m - 0.1 if rng.random() < 0.2 else 0  # a table
        yaw = rng.integers(2) * math.pi / 2
        depth_m = float(rng.choice([0, 0.1, 0.5]))
        obstacles.append(Obstacle(x_m, y_m, yaw, length_m, rng.uniform(0.2, 1), bottom_m, top_m, depth_m=depth_m))
    return obstacles


def _plant(x_m: float, y_m: float, rng: Generator) -> list[Obstacle]:
    """Return a bush, or a tree's crown and trunk."""
    yaw = rng.uniform(0, math.pi)
    size_m = rng.uniform(1, 3)
    opacity = rng.uniform(0.5, 1)
    if rng.random() < 0.4:
        return [Obstacle(x_m, y_m, yaw, size_m, size_m, 0, rng.uniform(0.5, 2.5), max(opacity, 0.85), size_m / 2)]
    trunk_m = rng.uniform(2, 4)
    crown = Obstacle(x_m, y_m, yaw, 2 * size_m, 2 * size_m, trunk_m, trunk_m + 2 * size_m, opacity, size_m)
    return [crown, Obstacle(x_m, y_m, yaw, 0.3, 0.3, 0, trunk_m)]


def _car(x_m: float, y_m: float, rng: Generator) -> list[Obstacle]:
    """Return a car's body, and its cabin, whose windows let some beams through."""
    body = Obstacle(x_m, y_m, rng.normal(0, 0.1), rng.uniform(3.6, 5), 1.8, 0.2, 1, depth_m=rng.uniform(0, 0.15))
    top_m = rng.uniform(1.4, 1.9)
    return [body, body._replace(length_m=2.4, width_m=1.5, bottom_m=1, top_m=top_m, opacity=rng.uniform(0.5, 1))]


def _alongside(distance_m: float, length_m: float, bottom_m: float, top_m: float) -> Obstacle:
    """Return a box whose near side is at that distance to the left."""
    return Obstacle(0, distance_m + 1, 0, length_m, 2, bottom_m, top_m)


def _ceiling(height_m: float, width_m: float) -> Obstacle:
    return Obstacle(0, 0, 0, LONG_M, width_m, height_m, height_m + 1)


def _turned(obstacle: Obstacle, yaw: float) -> Obstacle:
    """Return the obstacle after a turn about the lidar."""
    x_m = math.cos(yaw) * obstacle.x_m - math.sin(yaw) * obstacle.y_m
    y_m = math.sin(yaw) * obstacle.x_m + math.cos(yaw) * obstacle.y_m
    return obstacle._replace(x_m=x_m, y_m=y_m, yaw=obstacle.yaw + yaw)
