"""Labels from files and from Autoware's topics, and scenes for the labelling tools."""

import json
import shutil
import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest
from rosbags.rosbag2 import Writer
from support import LIDAR, evaluate, only, points_of, pose, read_records, tf, write_records
from typer.testing import CliRunner

from hyperdum_ros.cli.main import app
from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.data.labels.folders import label_folder
from hyperdum_ros.data.labels.source import by_stamp, read_labels
from hyperdum_ros.errors import InputError
from hyperdum_ros.learning.fitting.labels import read_bag_labels
from hyperdum_ros.learning.training.examples import bag_examples
from hyperdum_ros.messages import basics
from hyperdum_ros.messages.typestore import make, serialised, typestore
from hyperdum_ros.sensors.streams import stamp_ns
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.layout import Layout

AUTOWARE = "autoware_perception_msgs"
OBJECTS = "/perception/objects"


@pytest.fixture(scope="module")
def sensors(demo_bag):
    return read_records(demo_bag, seconds=0.45)


@pytest.fixture(scope="module")
def truth(demo_bag, sensors):
    """The labels of those five frames, in base_link and by stamp."""
    with open_bag(demo_bag) as bag:
        labels = bag.labels("/labels", "base_link")
    return {stamp_ns(message): labels[stamp_ns(message)] for _, message, _ in only(sensors, LIDAR)}


@pytest.fixture(scope="module")
def lidar_position(sensors):
    ((_, message, _),) = only(sensors, "/tf_static")
    (mount,) = [edge.transform.translation for edge in message.transforms if edge.child_frame_id == "lidar"]
    return np.array([mount.x, mount.y, mount.z])


@pytest.fixture
def drive(sensors, tmp_path):
    """A bag with no labels."""
    return write_records(tmp_path / "drive", sensors)


def write_openpcdet(folder, stem, names, boxes):
    folder.mkdir(parents=True, exist_ok=True)
    lines = [" ".join([*map(str, box), name.title()]) for name, box in zip(names, boxes.tolist(), strict=True)]
    (folder / f"{stem}.txt").write_text("\n".join(lines))


def write_sustech(folder, stem, names, boxes):
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for index, (x, y, z, length, width, height, yaw) in enumerate(boxes.tolist()):
        psr = {
            "position": {"x": x, "y": y, "z": z},
            "scale": {"x": length, "y": width, "z": height},
            "rotation": {"x": 0, "y": 0, "z": yaw},
        }
        entries.append({"psr": psr, "obj_type": names[index].title(), "obj_id": str(index + 4)})
    (folder / f"{stem}.json").write_text(json.dumps(entries))


def write_all(write, folder, truth, origin, stem="{index:06d}"):
    for index, (stamp, labels) in enumerate(truth.items()):
        name = stem.format(index=index, ns=stamp, us=stamp // 1000, s=stamp // 10**9, fraction=stamp % 10**9)
        write(folder, name, labels.names, labels.boxes - [*origin, 0, 0, 0, 0])


def read(path, named=None):
    """Return a bag's labels in base_link by stamp, and the warnings."""
    with open_bag(path) as bag:
        labels = read_labels(bag, label_folder(named, path) or named, Settings())
        return by_stamp(bag, labels, Settings()), labels.notes


def assert_same(found, truth, metres=1e-3):
    assert list(found) == list(truth)
    for ours, expected in zip(found.values(), truth.values(), strict=True):
        np.testing.assert_allclose(ours.boxes[:, :6], expected.boxes[:, :6], atol=metres)
        np.testing.assert_allclose(np.cos(ours.boxes[:, 6] - expected.boxes[:, 6]), 1, atol=1e-6)
        assert [name.lower() for name in ours.names] == list(expected.names)


class TestFiles:
    @pytest.mark.parametrize(
        ("write", "place", "stem"),
        [
            (write_openpcdet, "drive/labels", "{index:06d}"),
            (write_openpcdet, "labels", "{ns}"),
            (write_openpcdet, "drive_labels", "scan_{s}_{fraction:09d}"),
            (write_sustech, "drive_labels/label", "{s}.{fraction:09d}"),
            (write_sustech, "drive/label", "{us}"),
        ],
    )
    def test_are_found_and_moved_from_the_lidars_frame(self, drive, truth, lidar_position, write, place, stem):
        write_all(write, drive.parent / place, truth, lidar_position, stem)
        found, notes = read(drive)
        assert_same(found, truth)
        assert not notes

    def test_keep_their_track_ids(self, drive, truth, lidar_position):
        write_all(write_sustech, drive / "label", truth, lidar_position)
        found, _ = read(drive)
        assert {labels.ids[:2] for labels in found.values()} == {("4", "5")}

    def test_in_the_base_frame_are_recognised_by_the_points(self, drive, truth):
        write_all(write_openpcdet, drive / "labels", truth, origin=(0, 0, 0))
        found, (note,) = read(drive)
        assert_same(found, truth)
        assert "read as in 'base_link'" in note

    def test_that_miss_the_points_give_a_warning(self, drive, truth):
        write_all(write_openpcdet, drive / "labels", truth, origin=(0, 0, -20))
        _, (note,) = read(drive)
        assert "hold no points" in note

    def test_beside_two_bags_belong_to_neither(self, drive, truth):
        write_all(write_openpcdet, drive.parent / "labels", truth, origin=(0, 0, 0))
        shutil.copytree(drive, drive.parent / "other")
        assert label_folder(None, drive) is None

    @pytest.mark.parametrize(
        ("name", "content", "message"),
        [
            ("000001.txt", "1 2 3 4 2 1.5 0 Car\n1 2 3 4 2 1.5 Car", "line 2: it has 7 values"),
            ("000001.txt", "1,5 2 3 4 2 1.5 0 Car", "line 1: could not convert"),
            ("000001.txt", "1 2 3 4 0 1.5 0 Car", "line 1: a size is not above 0"),
            ("000001.txt", "100 200 30 420 180 150 0 Car", "line 1: .* sizes are in metres"),
            ("000001.txt", "nan 2 3 4 2 1.5 0 Car", "line 1: a number is missing or not finite"),
            ("000001.json", '[{"obj_type": "Car"}]', "box 1: it lacks 'psr'"),
            ("000001.json", "{}", "must hold a list"),
            ("000005.txt", "", "numbered from 0 to 4"),
            ("12.5.txt", "", "has the stamp of a scan"),
        ],
    )
    def test_that_are_wrong_are_refused_by_name(self, drive, name, content, message):
        (drive / "labels").mkdir()
        (drive / "labels" / name).write_text(content)
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            read(drive)

    def test_teach_train_and_fit(self, drive, truth, lidar_position):
        write_all(write_sustech, drive / "label", truth, lidar_position)
        examples = bag_examples(drive, Layout(), Settings())
        for example, labels in zip(examples, truth.values(), strict=True):
            on_slope = np.c_[example.ground.raised(example.boxes[:, :3]), example.boxes[:, 3:6]]
            np.testing.assert_allclose(on_slope, labels.boxes[:, :6], atol=0.05)
        with open_bag(drive) as bag:
            assert_same(read_bag_labels(bag, None, Settings(), Layout.classes, []).by_stamp_ns, truth)

    def test_are_scored_again_once_they_are_edited(self, drive, demo_bag, truth, lidar_position, tmp_path):
        def vehicle_ap():
            recorded = {"detection_bag": demo_bag, "detection_topic": "/labels"}
            return evaluate([drive], tmp_path / "out", **recorded)["metrics"]["vehicle.ap"]

        write_all(write_openpcdet, drive / "labels", truth, lidar_position)
        assert vehicle_ap() == 100
        write_all(write_openpcdet, drive / "labels", truth, np.add(lidar_position, [0, 1.5, 0]))
        assert vehicle_ap() < 10


def autoware_object(kind, label, box, existence=0.9, shape=0, footprint=(), **more):
    points = [make("geometry_msgs/Point32", x=x, y=y) for x, y in footprint]
    placed = make("geometry_msgs/PoseWithCovariance", pose=basics.pose(box[:3], box[6]))
    return make(
        f"{AUTOWARE}/{kind}Object",
        existence_probability=existence,
        classification=[make(f"{AUTOWARE}/ObjectClassification", label=label, probability=1.0)],
        kinematics=make(f"{AUTOWARE}/{kind}ObjectKinematics", pose_with_covariance=placed),
        shape=make(
            f"{AUTOWARE}/Shape",
            type=shape,
            footprint=make("geometry_msgs/Polygon", points=points),
            dimensions=basics.xyz("Vector3", box[3:6]),
        ),
        **more,
    )


def objects_record(kind, stamp, frame_id, objects):
    message = make(f"{AUTOWARE}/{kind}Objects", header=basics.header(stamp, frame_id), objects=objects)
    return OBJECTS, message, stamp + 10**7


class TestAutoware:
    CAR = (10, 3, 1, 4, 2, 1.5, 0.3)

    def labels_of(self, objects, sensors, truth, tmp_path):
        stamp = min(truth)
        records = [*sensors, objects_record("Detected", stamp, "base_link", objects)]
        found, notes = read(write_records(tmp_path / "bag", records), OBJECTS)
        return found[stamp], notes

    def test_each_shape_becomes_a_box_and_clutter_none(self, sensors, truth, tmp_path):
        outline = [(0, -1), (6, -1), (6, 1), (0, 1)]
        objects = [
            autoware_object("Detected", 7, (5, 1, 1, 0.6, 0, 1.7, 0), shape=1),
            autoware_object("Detected", 3, (20, 0, 1, 0, 0, 3, np.pi / 2), shape=2, footprint=outline),
            autoware_object("Detected", 0, (9, 9, 1, 0, 0, 3, 0), shape=2, footprint=outline),
        ]
        labels, _ = self.labels_of(objects, sensors, truth, tmp_path)
        assert labels.names == ("pedestrian", "bus")
        np.testing.assert_allclose(
            labels.boxes, [(5, 1, 1, 0.6, 0.6, 1.7, 0), (20, 3, 1, 6, 2, 3, np.pi / 2)], atol=1e-4
        )

    def test_a_box_that_is_nowhere_is_refused(self, sensors, truth, tmp_path):
        with pytest.raises(InputError, match=rf"{OBJECTS} has a damaged box at 0\.0\d s"):
            self.labels_of([autoware_object("Detected", 1, (np.nan, *self.CAR[1:]))], sensors, truth, tmp_path)

    def test_an_improbable_box_is_no_label_but_one_without_a_probability_is(self, sensors, truth, tmp_path):
        objects = [autoware_object("Detected", label, self.CAR, score) for label, score in ((1, 0.1), (2, 0), (5, 0.4))]
        labels, (note,) = self.labels_of(objects, sensors, truth, tmp_path)
        assert labels.names == ("truck", "motorcyclist")
        assert note.startswith("1 boxes")

    def test_tracks_on_the_map_are_moved_to_the_scans_stamps(self, sensors, truth, tmp_path):
        """The vehicle drives north at 10 m/s, and is localised only after 0.28 s. A car comes at 20 m/s."""
        start = min(truth)
        records = [record for record in sensors if record[0] != "/tf"]
        for stamp in range(start + 28 * 10**7, start + 10**9, 2 * 10**7):
            map_from_base = pose((500, 10 * (stamp - start) / 1e9, 0), (0, 0, 90))
            records.append(("/tf", tf(("map", "base_link", map_from_base), stamp_ns=stamp), stamp))
        uuid = make("unique_identifier_msgs/UUID", uuid=np.arange(16, dtype=np.uint8))
        for stamp in truth:
            late = stamp + 4 * 10**7
            box = (497, 40 - 20 * (late - start) / 1e9, 1, 4, 2, 1.5, -np.pi / 2)
            records.append(objects_record("Tracked", late, "map", [autoware_object("Tracked", 1, box, object_id=uuid)]))

        found, notes = read(write_records(tmp_path / "bag", records), OBJECTS)
        assert start not in found
        assert "labelled frames are left out" in notes[0]
        for stamp in list(truth)[3:]:
            labels = found[stamp]
            np.testing.assert_allclose(labels.boxes[0, :3], (40 - 30 * (stamp - start) / 1e9, 3, 1), atol=1e-3)
            assert labels.ids == ("000102030405060708090a0b0c0d0e0f",)

    def test_an_sqlite_bag_without_definitions_is_read(self, tmp_path):
        topic, message, time_ns = objects_record(
            "Tracked", 10**9, "base_link", [autoware_object("Tracked", 1, self.CAR)]
        )
        with Writer(tmp_path / "bag", version=8) as writer:
            connection = writer.add_connection(topic, message.__msgtype__, typestore=typestore())
            writer.write(connection, time_ns, serialised(message))
        with closing(sqlite3.connect(tmp_path / "bag/bag.db3")) as database, database:
            database.execute("DELETE FROM message_definitions")
        found, _ = read(tmp_path / "bag", OBJECTS)
        np.testing.assert_allclose(found[10**9].boxes, [self.CAR])

    def test_training_takes_our_own_output_only_if_it_is_named(self, sensors, truth, tmp_path):
        _, message, time_ns = objects_record(
            "Detected", min(truth), "base_link", [autoware_object("Detected", 1, self.CAR)]
        )
        bag = write_records(tmp_path / "bag", [*sensors, ("/hyperdum/objects", message, time_ns)])
        with pytest.raises(InputError, match="this package's output"):
            list(bag_examples(bag, Layout(), Settings()))
        assert len(list(bag_examples(bag, Layout(), Settings(), "/hyperdum/objects"))) == 1


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


class TestScenes:
    def test_openpcdet_gets_spaced_scans_in_the_base_frame_and_no_labels(self, drive, sensors, lidar_position):
        run("label", drive, "--format=openpcdet", "--every=0.2")
        scene = drive.parent / "drive_labels"
        stems = (scene / "ImageSets/train.txt").read_text().split()
        for stem, (_, message, _) in zip(stems, only(sensors, LIDAR)[::2], strict=True):
            points = np.load(scene / f"points/{stem}.npy")
            assert int(stem.replace(".", "")) == stamp_ns(message)
            assert (points.dtype, points.shape[1]) == (np.float32, 4)
            np.testing.assert_allclose(points[:, :3], points_of(message) + lidar_position, atol=1e-3)
        assert not list((scene / "labels").iterdir())

    def test_sustech_gets_a_calibration_that_looks_ahead_and_the_labels_come_back(self, drive, truth):
        run("label", drive, "--every=0")
        scene = drive.parent / "drive_labels"
        stems = sorted(file.stem for file in (scene / "lidar").iterdir())
        calibration = json.loads((scene / "calib/camera/camera_front.json").read_text())
        height, width, _ = cv2.imread(str(scene / f"camera/camera_front/{stems[0]}.jpg")).shape
        far_ahead_and_left = np.reshape(calibration["extrinsic"], (4, 4))[:3] @ [1000, 100, 0, 1]
        u, v, depth = np.reshape(calibration["intrinsic"], (3, 3)) @ far_ahead_and_left
        assert 0.35 * width < u / depth < 0.48 * width
        assert 0.3 * height < v / depth < 0.7 * height

        for stem, labels in zip(stems, truth.values(), strict=True):
            write_sustech(scene / "label", stem, labels.names, labels.boxes)
        found, notes = read(drive)
        assert_same(found, truth)
        assert not notes

    def test_a_scene_is_never_written_over(self, drive):
        write_openpcdet(drive.parent / "drive_labels", "000000", (), np.zeros((0, 7)))
        with pytest.raises(InputError, match="may hold labels"):
            run("label", drive)


class TestClips:
    @pytest.fixture(scope="class")
    @staticmethod
    def clip(sensors, tmp_path_factory):
        folder = tmp_path_factory.mktemp("clips")
        run(
            "replay",
            write_records(folder / "drive", sensors),
            "--out",
            folder / "out",
            "--clips=1",
            "--clip-format=sustech",
        )
        (clip,) = (folder / "out/clips").iterdir()
        return clip

    def test_the_first_guess_lies_on_the_objects(self, clip, truth):
        found, (note,) = read(clip)
        assert "5 of the 5 files" in note
        for stamp, guess in found.items():
            distances_m = np.linalg.norm(guess.boxes[:, None, :3] - truth[stamp].boxes[:, :3], axis=2)
            assert np.median(distances_m.min(1)) < 0.5
            assert "Car" in guess.names
            assert len(set(guess.ids)) == len(guess.names)

    def test_the_output_bags_detections_are_told_from_its_tracks(self, clip):
        with open_bag(clip.parents[1] / "drive/detections") as bag:
            assert "/hyperdum/tracks" in bag.types
            assert bag.box_topic(None, "detections") == "/hyperdum/detections"

    def test_the_guess_carries_the_models_licence(self, clip):
        assert "CC BY-NC-SA" in label_folder(None, clip).manifest.first_guess.licence

    def test_a_fit_does_not_recalibrate_on_the_models_own_guess(self, clip):
        warnings = []
        with open_bag(clip) as bag:
            assert not read_bag_labels(bag, None, Settings(), Layout.classes, warnings).by_stamp_ns
        assert "first guess" in warnings[0]
