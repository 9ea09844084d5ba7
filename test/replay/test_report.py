"""The pages, in a real browser."""

import json
import os
import shutil
from dataclasses import replace
from urllib.parse import parse_qs

import numpy as np
import pytest
from support import CAMERA, LIDAR, MS, altered, evaluate, read_frames, replay, write_records

from hyperdum_ros.data.bags.bag import Span
from hyperdum_ros.data.corruptions.injection import Injection
from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.data.simulation import CAMERA as SIMULATED_CAMERA
from hyperdum_ros.frame import Image
from hyperdum_ros.replay.report import gallery
from hyperdum_ros.replay.report.page import write_page
from hyperdum_ros.replay.report.pictures import LABEL_RGB, MISTAKE_RGB, SPACE_RGB
from hyperdum_ros.replay.report.snapshot import _camera_numbers
from hyperdum_ros.runtime.card import CARD
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.output import BoxOutput

MARKUP_NAME = "<img src=x onerror=\"document.title='hacked'\">'#?%41$a^$"
MARKUP_TOPIC = f"/</script><script>document.title='hacked'</script>{MARKUP_NAME}/points"
MARKUP_CLASS = "<b>cyclist</b>"

CHROME_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--window-size=1240,900",
)
ALL_IMAGES_DECODE = """
    const decoding = [...document.images].map(image => {
        image.loading = "eager";
        return image.decode();
    });
    return Promise.all(decoding).then(() => true, () => false);
"""
ALL_IMAGES_ARE_EMBEDDED = "return [...document.images].every(image => image.src.startsWith('data:'))"
COUNT_PIXELS = """
    const [selector, rgb] = arguments;
    const canvas = document.querySelector(selector);
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const {data} = copy.getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let at = 0; at < data.length; at += 4) {
        count += rgb.every((value, channel) => Math.abs(data[at + channel] - value) < 20);
    }
    return count;
"""
BROKEN_WORDS = """
    const broken = [];
    for (const table of document.querySelectorAll("table, figcaption")) {
        const walker = document.createTreeWalker(table, NodeFilter.SHOW_TEXT);
        while (walker.nextNode()) {
            for (const word of walker.currentNode.data.matchAll(/[A-Za-z]{2,}/g)) {
                const range = new Range();
                range.setStart(walker.currentNode, word.index);
                range.setEnd(walker.currentNode, word.index + word[0].length);
                if (range.getClientRects().length > 1) broken.push(word[0]);
            }
        }
    }
    return broken;
"""
LINKS = "return [...document.querySelectorAll('a.moment')].map(link => link.href)"
KEY_W = {"key": "w", "bubbles": True}
ABOVE = "#above canvas"
WIDE = 1240
NARROW = 390


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    driver = shutil.which("chromedriver")
    if not driver:
        pytest.skip("chromedriver is not on the path")
    options = webdriver.ChromeOptions()
    for flag in CHROME_FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:  # Chrome does not start as root otherwise
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def checked_text(browser):
    """Return the page's text, after checking that its pictures are embedded and valid and no injected script ran."""
    assert browser.execute_script(ALL_IMAGES_DECODE)
    assert browser.execute_script(ALL_IMAGES_ARE_EMBEDDED)
    assert not browser.title.startswith("hacked")
    assert not browser.get_log("browser")
    return browser.find_element("tag name", "body").text


def open_page(browser, address, width=WIDE):
    metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get("about:blank")
    browser.get(address)


def named_in(address, key="frame"):
    return int(parse_qs(address.partition("#")[2])[key][0])


def shown_frame(browser):
    """Wait until the frame that the address names is shown, and return its index."""
    from selenium.webdriver.support.wait import WebDriverWait

    def agrees(browser):
        shown = browser.find_element("id", "frame").get_attribute("data-frame")
        return "frame=" in browser.current_url and shown == str(named_in(browser.current_url))

    WebDriverWait(browser, 60, poll_frequency=0.02).until(agrees)
    return named_in(browser.current_url)


def text_of(browser, element_id):
    return browser.find_element("id", element_id).text


def press(browser, key):
    from selenium.webdriver import Keys

    browser.find_element("tag name", "body").send_keys(getattr(Keys, key, key))


class TestAnEvaluationOfTwoDrives:
    @pytest.fixture(scope="class")
    @staticmethod
    def report(browser, model, demo_bag, tmp_path_factory):
        """The page of two drives, with markup in a class, a topic and one bag's name. The camera dies at 0.35 s."""
        folder = tmp_path_factory.mktemp("markup")
        model_folder = shutil.copytree(model.folder, folder / "model")
        card = model_folder / CARD
        card.write_text(card.read_text().replace("cyclist", MARKUP_CLASS))

        with open_bag(demo_bag) as bag:
            records = list(bag.messages(bag.types, None, 0, bag.start_ns + 550 * MS))
            shorter = list(bag.messages(bag.types, None, 0, bag.start_ns + 450 * MS))
        for topic, message, _ in records:
            if topic == "/labels" and message.detections:
                message.detections[0].results[0].hypothesis.class_id = MARKUP_CLASS
        records = altered(records, LIDAR, lambda message: message, MARKUP_TOPIC)
        bags = [write_records(folder / "plain", shorter), write_records(folder / MARKUP_NAME, records)]

        fault = Injection("dead", sensor=CAMERA, from_s=0.35)
        evaluate(bags, folder / "out", faults=(fault,), settings=Settings(model=str(model_folder)))
        return folder / "out/report.html"

    @pytest.fixture
    def fleet_page(self, browser, report):
        open_page(browser, report.as_uri())
        return browser

    @pytest.fixture
    def drive_page(self, browser, report):
        """The page of the drive with markup in its name."""
        open_page(browser, (report.parent / MARKUP_NAME / "report.html").as_uri())
        shown_frame(browser)
        return browser

    def test_the_fleets_page_names_the_worst_drive_and_lists_the_drives_before_the_scores(self, fleet_page, report):
        drives = json.loads((report.parent / "summary.json").read_text())["drives"]
        worst = min(drives, key=lambda name: (drives[name]["headlines"]["Vehicle AP"], -drives[name]["not_ok_s"]))
        text = checked_text(fleet_page)
        assert f"The worst drive is {worst}:" in text
        assert f"The worst for its sensors is {MARKUP_NAME}, with 0.2 s of 0.6 s" in text
        assert text.index("Drives, the worst first") < text.index("Scores") < text.index("Missed objects")

    def test_familiar_scenes_are_not_offered_for_labelling(self, fleet_page):
        text = checked_text(fleet_page)
        assert "No scene was unfamiliar" in text
        assert "to label" not in text

    def test_markup_in_a_class_stays_text(self, fleet_page):
        assert MARKUP_CLASS in checked_text(fleet_page)

    def test_markup_in_a_bags_name_and_a_topic_stays_text(self, drive_page):
        text = checked_text(drive_page)
        assert f"{MARKUP_NAME}\nVehicle AP is" in text
        assert MARKUP_TOPIC in text

    def test_a_drive_links_back_to_its_fleet(self, fleet_page, report):
        fleet_page.find_element("link text", MARKUP_NAME).click()
        fleet_page.find_element("partial link text", "All drives").click()
        assert fleet_page.current_url == report.as_uri()

    def test_a_drive_opens_on_its_worst_moment_with_the_verdict_in_seconds(self, drive_page):
        assert shown_frame(drive_page) in (4, 5)
        assert "no image" in text_of(drive_page, "frame")
        assert f"{CAMERA} was missing for 0.2 s" in text_of(drive_page, "conclusions")

    def test_keys_step_and_play(self, drive_page):
        opening = shown_frame(drive_page)
        press(drive_page, "ARROW_LEFT")
        assert shown_frame(drive_page) == opening - 1
        press(drive_page, "SPACE")
        while text_of(drive_page, "play") == "Pause":
            pass
        assert shown_frame(drive_page) == 5

    def test_the_frames_heading_names_the_sensor_that_is_not_ok(self, drive_page):
        assert "camera_front missing" in text_of(drive_page, "troubles")
        open_page(drive_page, drive_page.current_url.partition("#")[0] + "#0")
        assert shown_frame(drive_page) == 0
        assert not text_of(drive_page, "troubles")

    def test_going_to_the_worst_moment_stops_the_playing(self, drive_page):
        script = "byId('play').click(); document.body.dispatchEvent(new KeyboardEvent('keydown', arguments[0]));"
        assert drive_page.execute_script(f"{script} return byId('play').textContent", KEY_W) == "Play"

    def test_a_link_into_a_narrow_page_scrolls_to_its_frame(self, fleet_page):
        from selenium.webdriver.support.wait import WebDriverWait

        open_page(fleet_page, fleet_page.execute_script(LINKS)[-1], NARROW)
        top = "return byId('frame').getBoundingClientRect().top"
        WebDriverWait(fleet_page, 20, poll_frequency=0.02).until(lambda page: abs(page.execute_script(top)) < 10)

    def test_the_address_and_the_frame_agree_after_a_click_a_reload_and_back(self, drive_page):
        opening = shown_frame(drive_page)
        drive_page.find_element("id", "chart").click()
        middle = shown_frame(drive_page)
        assert middle in (2, 3)
        drive_page.refresh()
        assert shown_frame(drive_page) == middle
        drive_page.back()
        assert shown_frame(drive_page) == opening

    def test_a_time_without_a_frame_gets_a_notice(self, browser, report):
        open_page(browser, (report.parent / "plain/report.html").as_uri() + "#7")
        assert shown_frame(browser) == 4
        assert "no frame at 7.00 s" in text_of(browser, "notice")

    def test_a_mistakes_link_opens_its_frame_with_the_labels_and_marks_it(self, fleet_page):
        cards = fleet_page.find_elements("css selector", ".mistake figcaption")
        captions_and_links = [(card.text, card.find_element("tag name", "a").get_attribute("href")) for card in cards]
        for caption, link in captions_and_links[:: len(cards) - 1]:
            open_page(fleet_page, link)
            assert shown_frame(fleet_page) == named_in(link)
            marked = text_of(fleet_page, "marked").removeprefix("Marked in red, ").rstrip(".")
            assert caption.lower().startswith(marked.lower())
            assert fleet_page.execute_script(COUNT_PIXELS, ABOVE, MISTAKE_RGB) > 20
            assert fleet_page.execute_script(COUNT_PIXELS, ABOVE, LABEL_RGB) > 0

    def test_a_crop_can_be_enlarged(self, fleet_page):
        crop = fleet_page.find_element("css selector", ".mistake img")
        crop.click()
        assert fleet_page.find_element("css selector", "dialog img").size["width"] > 3 * crop.size["width"]

    @pytest.mark.parametrize("width", [NARROW, WIDE])
    @pytest.mark.parametrize("page", ["report.html", "plain/report.html"])
    def test_a_page_fits_its_window_with_legible_charts_and_whole_words(self, browser, report, page, width):
        open_page(browser, (report.parent / page).as_uri(), width)
        checked_text(browser)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert all(label.size["height"] >= 11 for label in browser.find_elements("css selector", "#chart text"))
        assert all(chart.size["width"] >= 320 for chart in browser.find_elements("css selector", ".curves img"))
        assert set(browser.execute_script(BROKEN_WORDS)) <= {"document", "title", "hacked", "onerror", "script"}

    @pytest.mark.parametrize(
        "lens",
        [
            {},
            {"distortion": (-0.3, 0.1, 0.002, -0.003, -0.01)},
            {"distortion": (0.05, -0.02, 0.01, 0), "fisheye": True},
        ],
    )
    def test_the_page_projects_as_opencv_does(self, drive_page, lens):
        camera = replace(SIMULATED_CAMERA, **lens)
        points = np.random.default_rng(0).uniform((8, -4, 0), (30, 4, 3), (20, 3))
        numbers = _camera_numbers(Image(np.zeros((1, 1, 3)), camera))
        script = "return arguments[0].map(point => project(point, arguments[1]))"
        pixels = drive_page.execute_script(script, points.tolist(), numbers)
        np.testing.assert_allclose(pixels, camera.project(points), atol=0.3)


class TestALongDrive:
    @pytest.fixture(scope="class")
    @staticmethod
    def out(browser, demo_bag, tmp_path_factory):
        """The replay of 1.2 s as if that were long, so that only its first frame is kept as it passes.

        The lidar is frozen from 0.15 s to 0.75 s, and dead in the last frame.
        """
        out = tmp_path_factory.mktemp("long")
        faults = (
            Injection("frozen", sensor="lidar", from_s=0.15, to_s=0.75),
            Injection("dead", sensor="lidar", from_s=1.05),
        )
        with pytest.MonkeyPatch.context() as patch:
            for name in ("EVERY_FRAME_UP_TO_S", "EVERY_FRAME_UP_TO_FRAMES", "FRAMES_OF_A_LONG_DRIVE"):
                patch.setattr(gallery, name, 1)
            replay(demo_bag, out, span=Span(0, 1.15), faults=faults)
        return out

    def test_every_link_opens_its_own_frame_with_the_images_and_states(self, browser, out):
        open_page(browser, (out / "report.html").as_uri())
        links = set(browser.execute_script(LINKS))
        assert len(links) >= 2
        assert "of the 12 frames" in checked_text(browser)
        for link in links:
            browser.get(link)
            assert shown_frame(browser) == named_in(link)
            assert not text_of(browser, "notice")
            assert "no image" not in text_of(browser, "frame")
            for health in read_frames(out)[named_in(link)]["sensors"].values():
                assert health["state"] in text_of(browser, "sensors")
                assert (health["cause"] or "").replace("`", "") in text_of(browser, "sensors")

    def test_shows_free_space_only_while_the_lidar_is_trusted(self, browser, out):
        frozen = next(e for e in json.loads((out / "summary.json").read_text())["sensors"][LIDAR]["episodes"])["worst"]
        free_pixels = []
        for time_s in (0, frozen["time_s"]):
            open_page(browser, f"{(out / 'report.html').as_uri()}#{time_s}")
            shown_frame(browser)
            free_pixels.append(browser.execute_script(COUNT_PIXELS, ABOVE, SPACE_RGB["free"]))
        assert free_pixels[0] > 1000
        assert free_pixels[1] < 50

    def test_the_verdict_is_not_all_ok_beside_a_warning(self, browser, out, tmp_path):
        summary = json.loads((out / "summary.json").read_text())
        pictures = json.loads((out / "pictures.json").read_text())
        write_page(tmp_path / "page.html", summary | {"not_ok_s": 0, "warnings": ["It is cut."]}, pictures, BoxOutput())
        open_page(browser, (tmp_path / "page.html").as_uri())
        assert "1 warning, although no sensor was degraded or missing:\nIt is cut." in text_of(browser, "conclusions")
        assert "Every sensor was ok" not in checked_text(browser)
