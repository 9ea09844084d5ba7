"""The checks of a lidar's scans against physics: each fault gets its name, and harmless scenes get none."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from short_drives import Played, drive, with_points
from support import altered, points_of, read_frames, replay, write_records

from hyperdum_ros.data.corruptions import Corruption
from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.data.recording import Recording
from hyperdum_ros.data.simulation import CAMERA_TOPIC as CAMERA
from hyperdum_ros.data.simulation import LIDAR_POSITION, simulate
from hyperdum_ros.data.simulation import LIDAR_TOPIC as LIDAR
from hyperdum_ros.errors import InputError
from hyperdum_ros.health.lidar_checks import LidarChecks
from hyperdum_ros.health.lidar_reference import reference_values
from hyperdum_ros.health.scan_measures import measure_scan
from hyperdum_ros.learning.fitting.fit import fit
from hyperdum_ros.messages.diagnostics import ERROR, OK, WARN, level_of
from hyperdum_ros.sensors.ground import GroundEstimator
from hyperdum_ros.sensors.needs import SensorNeeds
from hyperdum_ros.sensors.rig_file import Lidar
from hyperdum_ros.settings import Settings

SCANS = 36
ONSET = 10


@pytest.fixture(scope="module")
def frames():
    simulated = [frame for frame, _ in simulate(seed=1, frames=6)]
    return [replace(simulated[index % 6], stamp_ns=index * 10**8) for index in range(SCANS)]


def changed(frames, change, onset=ONSET):
    """Return the frames with `change(index, rays)` applied to the returns, as the lidar sees them, from the onset."""
    result = frames[:onset]
    for index, frame in enumerate(frames[onset:]):
        rays = change(index, frame.points - LIDAR_POSITION)
        result.append(frame.having({LIDAR: (rays + LIDAR_POSITION).astype(np.float32)}))
    return result


def findings_of(frames, declared=None, fitted=None):
    checks = LidarChecks({LIDAR: declared} if declared else {}, fitted)
    return [checks.inspect(frame).get(LIDAR) for frame in frames]


def ranges(rays):
    return np.linalg.norm(rays, axis=1)


def within(range_m):
    return lambda _, rays: rays[ranges(rays) < range_m]


def without_bearings(from_deg, to_deg):
    def change(_, rays):
        bearings_deg = np.degrees(np.arctan2(rays[:, 1], rays[:, 0]))
        return rays[(bearings_deg - from_deg) % 360 > (to_deg - from_deg) % 360]

    return change


def elevations_deg(rays):
    return np.degrees(np.arcsin(rays[:, 2] / ranges(rays)))


def without_elevations(from_deg, to_deg):
    return lambda _, rays: rays[(elevations_deg(rays) < from_deg) | (elevations_deg(rays) > to_deg)]


def with_range_noise(sigma_m):
    def change(index, rays):
        errors_m = np.random.default_rng(index).normal(0, sigma_m, len(rays))
        return rays * (1 + errors_m / ranges(rays))[:, None]

    return change


def turned(axis, degrees):
    return lambda _, rays: Rotation.from_euler(axis, degrees, degrees=True).apply(rays)


def covered(_, rays):
    return rays * (0.3 / ranges(rays))[:, None]


def stopped_at(half_sizes_m):
    """Return a change that stops the beams at walls and a ceiling, at these distances along x, y and z."""
    return lambda _, rays: rays / np.maximum(np.abs(rays) / half_sizes_m, 1).max(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("change", "onset", "fault", "cause"),
    [
        (covered, 0, "blocked", "it is covered"),
        (lambda _, rays: 1000 * rays, 0, "implausible", "millimetres"),
        (within(15), 0, "short_range", "it sees 15 m"),
        (within(22), ONSET, "short_range", " m where the view is open, and usually 65 m"),
        (without_bearings(20, 70), ONSET, "blocked", "from 20° to 70°"),
        (without_bearings(170, -160), ONSET, "blocked", "from 170° to -160°"),
        (turned("y", 3), ONSET, "misaligned", "its pitch has changed by 3.0°"),
        (turned("x", -2.5), ONSET, "misaligned", "its roll has changed by 2.5°"),
        (turned("y", 5), 0, "misaligned", "its pitch differs from its transform's by 5.0°"),
    ],
)
def test_a_fault_is_named_with_its_size(frames, change, onset, fault, cause):
    findings = findings_of(changed(frames, change, onset))
    assert findings[:onset] == [None] * onset
    assert findings[-1].fault == fault
    assert cause in findings[-1].cause


SIMULATED = {
    "fog": "precipitation",
    "snow": "precipitation",
    "spray": "precipitation",
    "jitter": "noisy",
    "crosstalk": "noisy",
    "lost_beams": "lost_beams",
    "blocked_sector": "blocked",
}


@pytest.mark.parametrize("severity", [2 / 3, 1])
@pytest.mark.parametrize("kind", SIMULATED)
def test_a_simulated_fault_is_named(frames, kind, severity):
    faulty = [Corruption(kind, severity).of_frame(frame, LIDAR) for frame in frames[5:8]]
    assert findings_of(frames[:5] + faulty)[-1].fault == SIMULATED[kind]


def test_lost_upper_beams_are_told_from_a_short_range_among_low_obstacles(frames):
    def among_low_obstacles(_, rays):
        is_stopped = (rays[:, 1] > 3) & (rays[:, 2] < -0.06 * ranges(rays))
        return np.where(is_stopped[:, None], 3 * rays / np.maximum(np.abs(rays[:, 1:2]), 3), rays)

    def low_only(index, rays):
        return without_elevations(-3.5, 90)(index, among_low_obstacles(index, rays))

    lane = changed(frames[:13], low_only)
    assert findings_of(changed(lane, within(15)))[-1].fault == "short_range"
    assert findings_of(changed(lane, without_elevations(-7, 90)))[-1].fault == "lost_beams"


def test_a_few_lost_beams_are_named(frames):
    assert findings_of(changed(frames[:13], without_elevations(-12, -8)))[-1].fault == "lost_beams"


@pytest.mark.parametrize("sigma_m", [0.05, 0.1, 0.3])
def test_the_noise_of_the_ranges_is_measured(frames, sigma_m):
    (noisy,) = changed(frames[:1], with_range_noise(sigma_m), onset=0)
    assert measure_scan(noisy.points, LIDAR_POSITION).range_noise_m == pytest.approx(sigma_m, rel=0.25)


def test_a_hint_names_what_is_too_weak_for_an_alarm(frames):
    checks = LidarChecks({})
    hints = []
    for frame in changed(frames[:13], with_range_noise(0.053)):
        assert not checks.inspect(frame)
        hints.append(checks.hint(LIDAR))
    assert hints[:ONSET] == [None] * ONSET
    assert hints[-1].fault == "noisy"
    assert checks.hint(CAMERA) is None


def test_a_mild_fault_hides_none_that_blinds(frames):
    (frame,) = changed(frames[:1], covered, onset=0)
    road_too_high = np.eye(4)
    road_too_high[2, 3] = -1
    frame = replace(frame, origins={LIDAR: LIDAR_POSITION}, ground_from_frame=road_too_high)
    assert findings_of([frame])[0].blinds


def test_the_trusted_range_heeds_every_fault(frames):
    def both(index, rays):
        return within(15)(index, without_bearings(20, 70)(index, rays))

    trusted_m = np.array(findings_of(changed(frames[:13], both))[-1].trusted_m)
    starts_deg = np.arange(-180, 180, 5)
    np.testing.assert_allclose(trusted_m, np.where((starts_deg >= 20) & (starts_deg < 70), 0, 15), atol=0.5)


def test_flakes_are_told_from_surfaces(frames):
    points = frames[0].points
    flakes = np.random.default_rng(0).uniform([-4, -4, -0.3], [4, 4, 0], (300, 3))
    flakes = flakes[ranges(flakes) > 2] + LIDAR_POSITION
    clear = measure_scan(points, LIDAR_POSITION)
    snowy = measure_scan(np.r_[points, flakes].astype(np.float32), LIDAR_POSITION)
    assert clear.airborne.lone_share < 0.005
    added_share = snowy.airborne.lone_share - clear.airborne.lone_share
    assert added_share == pytest.approx(len(flakes) / snowy.total_returns, rel=0.2)


def test_a_loss_that_creeps_in_never_becomes_usual(frames):
    def fading(index, rays):
        return rays[np.random.default_rng(index).random(len(rays)) > index / 300]

    sparse = [frame.having({LIDAR: frame.points[::5]}) for frame in frames[:6]]
    assert findings_of(changed(sparse * 25, fading))[-1].fault == "lost_beams"


def test_a_range_that_is_gained_after_the_start_becomes_usual(frames):
    sparse = [frame.having({LIDAR: frame.points[::5]}) for frame in frames[:6]]
    in_garage = changed(sparse, stopped_at([8, 5, 2]), onset=0)
    short = changed(sparse, within(23), onset=0)
    assert findings_of(in_garage + sparse * 8 + short)[-1].fault == "short_range"


def test_beams_that_are_gained_after_a_slow_start_become_usual(frames):
    def thinned(stride):
        return [frame.having({LIDAR: frame.points[::stride]}) for frame in frames[:6]]

    found = findings_of(thinned(25) + thinned(3) * 8 + thinned(11))
    assert not any(found[12:-6])
    assert found[-1].fault == "lost_beams"


def test_a_covered_lidar_whose_mount_is_not_known_is_blocked(frames):
    without_mount = [replace(frame, origins={}) for frame in frames[:3]]
    assert not any(findings_of(without_mount))
    on_the_bumper = changed(without_mount, lambda index, rays: covered(index, rays) + np.array([3, 0, -1]), onset=0)
    assert findings_of(on_the_bumper)[-1].fault == "blocked"


def test_a_knock_that_takes_a_mount_through_level_is_noticed(frames):
    knocked = changed(frames, lambda index, rays: turned("y", 1.8 if index < 12 else -1.5)(index, rays), onset=0)
    assert "its pitch has changed by 3.3°" in findings_of(knocked)[-1].cause


def over_a_valley(_, rays):
    """Lengthen the beams that pass the sides of a bridge."""
    return rays * np.where(np.abs(rays[:, 1:2]) > 5, 3, 1)


HARMLESS = {
    "a bridge": over_a_valley,
    "a dip": lambda _, rays: rays - np.maximum(rays[:, :1] - 8, 0) * [0, 0, 0.15],
    "an open road": lambda _, rays: rays,
    "a lane between walls": stopped_at([1e3, 1, 1e3]),
    "a garage": stopped_at([8, 5, 2]),
    "a hill": lambda _, rays: rays + np.maximum(rays[:, :1] - 8, 0) * [0, 0, 0.1],
    "a body that pitches": lambda index, rays: turned("y", 3 * np.sin(0.63 * index))(index, rays),
    "a kerb": lambda index, rays: turned("x", 4 if index < 10 else 0)(index, rays),
}


@pytest.mark.parametrize("scene", HARMLESS)
def test_a_harmless_scene_is_no_fault(frames, scene):
    assert not any(findings_of(changed(frames, HARMLESS[scene])))


def test_a_mount_that_is_a_little_off_level_is_no_fault(frames):
    assert not any(findings_of(changed(frames, turned("y", 2.5), onset=0)))


def test_an_obstacle_that_fills_the_view_does_not_mask_the_lidar(frames):
    findings = findings_of(changed(frames[:5], stopped_at([1, 1, 1e3]), onset=0))
    assert findings[-1].fault == "blocked"
    assert not any(finding and finding.blinds for finding in findings)


def test_a_low_lidar_whose_beams_end_on_an_empty_lot_is_no_fault(frames):
    to_low_mount = np.array([0, 0, 0.3])
    rays = frames[0].points - LIDAR_POSITION
    downward = rays[rays[:, 2] < -0.0175 * ranges(rays)]
    on_the_lot = downward * (0.3 / -downward[:, 2:]) + to_low_mount
    scans = [rays + to_low_mount] * 5 + [on_the_lot] * 5
    low = [replace(frames[0], scans={LIDAR: scan.astype(np.float32)}, origins={LIDAR: to_low_mount}) for scan in scans]
    assert not any(findings_of(low))


def test_a_point_that_is_not_finite_is_left_out(frames):
    points = frames[0].points[:5000]
    measured = measure_scan(np.r_[points, np.full((2, 3), np.nan, np.float32)], LIDAR_POSITION)
    np.testing.assert_array_equal(measured.returns, measure_scan(points, LIDAR_POSITION).returns)


@pytest.mark.parametrize("count", [0, 1, 3000])
@pytest.mark.parametrize("scales", [(0, 0, 0), (0, 0, 5), (5, 0, 0), (0.1, 0.1, 0.1), (1e6, 1e6, 1e6)])
def test_a_degenerate_scan_after_nominal_ones_is_a_fault(frames, count, scales):
    points = np.random.default_rng(0).normal(size=(count, 3)) * scales + LIDAR_POSITION
    checks = LidarChecks({})
    checks.inspect(frames[0])
    assert checks.inspect(frames[0].having({LIDAR: points.astype(np.float32)}))
    assert checks.hint(LIDAR)


def test_a_ceiling_is_not_taken_for_the_road():
    rng = np.random.default_rng(0)
    ceiling = np.c_[rng.uniform(-20, 20, (6000, 2)), np.full(6000, 2.6)]
    floor = np.c_[rng.uniform(-10, 10, (2000, 2)), np.zeros(2000)]
    assert GroundEstimator(is_level=True).update(np.r_[ceiling, floor], lidar=np.array([0, 0, 0.5])) is None


def test_a_lidar_that_flickers_is_never_ok(frames):
    findings = findings_of(changed(frames, lambda index, rays: rays[::500] if index % 5 < 2 else rays))
    assert all(findings[ONSET:])
    assert [finding.blinds for finding in findings[ONSET : ONSET + 5]] == [True, True, False, False, False]


def test_a_fault_ends_after_five_good_scans(frames):
    findings = findings_of(changed(frames, lambda index, rays: covered(index, rays) if index < 3 else rays))
    assert [finding is not None for finding in findings[ONSET : ONSET + 9]] == [True] * 7 + [False] * 2


def test_a_jump_of_the_clock_clears_no_fault(frames):
    blocked = changed(frames, without_bearings(20, 70))
    set_back = [replace(frame, stamp_ns=frame.stamp_ns - 10**12) for frame in blocked[20:]]
    assert all(findings_of(blocked[:20] + set_back)[20:])


def test_the_uncertainty_rises_with_the_severity(frames):
    def uncertainty(to_deg):
        return findings_of(changed(frames[:15], without_bearings(0, to_deg)))[-1].uncertainty

    assert 0.5 < uncertainty(20) < uncertainty(90) < uncertainty(170) < 1


class TestWhatARigFileDeclares:
    def test_a_view_shows_a_sector_that_is_dark_from_the_start(self, frames):
        dark = changed(frames[:8], without_bearings(20, 70), onset=0)
        assert not any(findings_of(dark))
        assert "from 20° to 70°" in findings_of(dark, Lidar(view_deg=(-180, 180)))[-1].cause

    def test_a_range_shows_one_that_is_short_from_the_start(self, frames):
        short = changed(frames[:8], within(30), onset=0)
        assert not any(findings_of(short))
        assert findings_of(short, Lidar(range_m=100))[-1].fault == "short_range"

    def test_a_short_range_is_accepted(self, frames):
        assert not any(findings_of(changed(frames[:8], within(15), onset=0), Lidar(range_m=15)))


class TestALidarThatIsFaultyFromTheStart:
    @pytest.mark.parametrize(
        ("change", "fault"),
        [
            (without_bearings(20, 70), "blocked"),
            (without_elevations(-14, -6), "lost_beams"),
            (within(25), "short_range"),
        ],
    )
    def test_is_told_from_its_fit(self, frames, change, fault):
        fitted = {LIDAR: reference_values(measure_scan(frames[5].points, LIDAR_POSITION))}
        faulty = changed(frames[:4], change, onset=0)
        assert not any(findings_of(faulty))
        assert findings_of(faulty, fitted=fitted)[-1].fault == fault

    @pytest.mark.parametrize(("declared", "count"), [({}, 1), ({LIDAR: Lidar(view_deg=(90, 0))}, 0)])
    def test_has_its_view_told_once_unless_it_is_declared(self, frames, declared, count):
        checks = LidarChecks(declared)
        notices = []
        for frame in changed(frames[:8], without_bearings(20, 70), onset=0):
            checks.inspect(frame)
            notices += checks.take_notices()
        assert len(notices) == count
        assert all(notice.startswith(f"{LIDAR} sees from 70° to 20°, out to 6") for notice in notices)


def test_a_damaged_reference_is_refused():
    with pytest.raises(InputError, match="damaged"):
        LidarChecks({}, {LIDAR: np.zeros(3)})


@pytest.mark.parametrize(("factors", "cause"), [((1, -1, -1), "upside down"), (0.5, "0.9 m above the base frame")])
def test_a_scan_that_puts_the_road_in_the_wrong_place_is_implausible(tmp_path, factors, cause):
    records = altered(drive(3), LIDAR, lambda scan: with_points(scan, points_of(scan) * factors))
    finding = findings_of(Played(tmp_path, records).frames)[-1]
    assert finding.fault == "implausible"
    assert cause in finding.cause


@pytest.mark.parametrize("seed", range(5))
def test_the_slope_of_a_plane_is_measured_among_obstacles(seed):
    rng = np.random.default_rng(seed)
    slope = rng.uniform(-0.1, 0.1, 2)
    places = rng.uniform(-15, 15, (10_000, 2))
    is_obstacle = places[:, 0] > 6
    heights = places @ slope + np.where(is_obstacle, rng.uniform(0.3, 2, len(places)), 0)
    measured = measure_scan(np.c_[places, heights].astype(np.float32), np.array([0, 0, 1.8]))
    np.testing.assert_allclose(measured.road_slope, slope, atol=0.003)


class TestThroughThePipeline:
    def test_a_covered_lidar_is_masked_and_the_camera_goes_on(self, pipeline, frames):
        (frame,) = changed(frames[:1], covered, onset=0)
        result = pipeline.process(frame)
        lidar = result.sensors[LIDAR]
        assert (lidar.state, lidar.fault, lidar.uncertainty, lidar.weight) == ("degraded", "blocked", 1, 0)
        assert (level_of(lidar), level_of(result.sensors[CAMERA])) == (ERROR, OK)
        assert result.detections is not None

    def test_a_covered_lidar_alone_reports_no_empty_road(self, pipeline, frames):
        (frame,) = changed(frames[:1], covered, onset=0)
        result = pipeline.process(replace(frame, images={}))
        assert not result.usable
        assert result.detections is None

    def test_snow_is_a_warning_that_does_not_advise_a_fit(self, pipeline, frames):
        results = [pipeline.process(Corruption("snow", 0.5).of_frame(frame, LIDAR)) for frame in frames[:3]]
        lidar = results[-1].sensors[LIDAR]
        assert (lidar.fault, level_of(lidar)) == ("precipitation", WARN)
        assert "fit" not in lidar.cause


class TestABagOfALidarWithAShortRange:
    @pytest.fixture(scope="class")
    @staticmethod
    def bag(tmp_path_factory):
        records = altered(drive(22), LIDAR, lambda scan: with_points(scan, within(15)(0, points_of(scan))))
        return write_records(tmp_path_factory.mktemp("short") / "bag", records)

    def test_has_the_fault_in_its_frames_and_its_episodes(self, bag, tmp_path):
        summary = replay(bag, tmp_path, Settings(camera_topics=("none",), detect=False))
        assert read_frames(tmp_path)[-1]["sensors"][LIDAR]["fault"] == "short_range"
        assert [episode["fault"] for episode in summary["sensors"][LIDAR]["episodes"]] == ["short_range"]

    def test_is_not_learned_as_normal(self, bag, tmp_path):
        with pytest.raises(InputError, match="were left out, because it sees 15 m"):
            fit([bag], tmp_path / "model", Settings(camera_topics=("none",)))


def test_a_replay_says_what_view_it_found(tmp_path):
    bag = write_records(tmp_path / "bag", drive(5))
    (notice,) = replay(bag, tmp_path / "out", Settings(camera_topics=("none",), detect=False))["notices"]
    assert notice.startswith(f"{LIDAR} sees all round, out to")


@pytest.mark.parametrize(("name", "fault"), [("field-val/wads-snow", "precipitation"), ("val/kitti-0001", None)])
def test_real_scans(real_bag, name, fault):
    with open_bag(real_bag(name)) as bag:
        recording = Recording(bag, Settings(camera_topics=("none",)), SensorNeeds(96))
        findings = findings_of(map(recording.frame_builder.decode, recording))
    assert {finding.fault if finding else None for finding in findings[2:]} == {fault}


def test_a_tilted_lidar_is_trusted_nowhere_although_it_is_also_blocked(frames):
    def both(index, rays):
        return without_bearings(20, 70)(index, turned("y", 3)(index, rays))

    finding = findings_of(changed(frames, both))[-1]
    assert finding.fault == "blocked"
    assert finding.trusted_m is None
