"""Opens each page in Chromium."""

import base64
import dataclasses
import json
import os
import shutil

import cv2
import numpy as np
import pytest

from kinesic.data.tables.table import write_table
from kinesic.evaluate.pages import write_page
from kinesic.pipeline.evaluate import evaluate
from kinesic.pipeline.tools.inspect import inspect
from tests.evaluate.outcomes import clip, fold, make_run, make_video, outcome
from tests.stores import make_store

NAMES = [
    '</script><b class="marked">x</b>',
    "$\\frac{$ {{ 1 }} <!-- &amp;",
    "手势 مرحبا",
    "__proto__",
    "items",
]
FLAGS = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
FLAGS += ["disable-component-update", "disable-sync"]


@pytest.fixture(scope="module")
def chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in FLAGS + ["no-sandbox"] * (os.name == "posix" and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.set_window_size(1280, 2000)
        yield browser


@pytest.fixture
def browser(chromium):
    """Fails the test if a page logs anything, leaves the disk, or makes an element out of a name."""
    chromium.get("about:blank")
    chromium.get_log("browser"), chromium.get_log("performance")
    yield chromium
    assert chromium.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in chromium.get_log("performance")]
    urls = [
        each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"
    ]
    assert "file" in {url.split(":")[0] for url in urls} <= {"file", "data"}
    assert not find(chromium, ".marked")
    assert chromium.execute_script("return [...document.images].every((image) => image.naturalWidth)")


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def wait(browser, expression):
    from selenium.webdriver.support.wait import WebDriverWait

    return WebDriverWait(browser, 20, 0.05).until(lambda _: browser.execute_script(f"return {expression}"))


def test_a_click_plays_the_moment_or_shows_its_frames(browser, tmp_path):
    make_video(tmp_path / "plays #1 %20手.mp4")
    make_video(tmp_path / "old.mp4", codec="mpeg4")
    make_video(tmp_path / "old.avi", codec="mpeg4")
    (tmp_path / "broken.avi").write_text("no video")
    files = ["plays #1 %20手.mp4", "old.mp4", "old.avi", "absent.mp4", "broken.avi"]
    outcomes = [outcome("AABB", "AABB", id=name, rate=1.0, media=f"../{name}") for name in files]
    history = ({"loss": 2.0, "accuracy": 50.0}, {"loss": 1.0, "accuracy": 70.0, "val_loss": 1.5})
    run = make_run(tmp_path / "run", fold(*outcomes, history=history))
    browser.get(evaluate(run, output=tmp_path / "else" / "where").report_path.as_uri())
    plays, *others, absent, broken = find(browser, ".predicted button:last-child")

    plays.click()
    wait(browser, "document.querySelector('video').currentTime > 2")
    assert browser.execute_script("return document.querySelector('video').played.start(0)") == 2
    for button in others:
        button.click()
        source = wait(browser, "document.querySelector('#stage img')?.src")
        picture = cv2.imdecode(np.frombuffer(base64.b64decode(source.split(",")[1]), np.uint8), 0)
        assert 6 * 20 <= picture.mean() <= 6 * 30
    for button in (absent, broken):
        button.click()
        assert "no frames" in find(browser, "#stage")[0].text
    find(browser, "#close")[0].click()
    assert not find(browser, "#moment")[0].is_displayed()


@pytest.mark.parametrize("task", ["segment", "classify"])
def test_names_stay_text_in_a_report(browser, tmp_path, task):
    outcomes = [clip(name, NAMES[0], id=name, subject=name, confidence=0.7) for name in NAMES]
    outcomes += [dataclasses.replace(outcomes[0], id=f"right {number}") for number in range(20)]
    browser.get(evaluate(make_run(tmp_path, fold(*outcomes), task=task)).report_path.as_uri())
    for name in NAMES:
        assert name in [each.get_attribute("textContent") for each in find(browser, ".matrix th[scope=row]")]
        assert name in find(browser, "#review")[0].text
    assert find(browser, "#recordings > *")[0].text.startswith(NAMES[1])
    find(browser, "#more")[0].click()
    assert len(find(browser, "#recordings > *")) == len(outcomes)
    find(browser, "#find")[0].send_keys("PROTO")
    assert len(find(browser, "#recordings > *")) == 1
    find(browser, "#review button")[0].click()
    assert find(browser, "#caption")[0].text.startswith(NAMES[1])


def test_names_stay_text_in_an_inspection(browser, tmp_path):
    rows = [(name, f"{number}.mp4", name, name) for number, name in enumerate(NAMES)]
    write_table(tmp_path / "m.csv", ["id", "video", "label", "subject"], rows)
    store = make_store(tmp_path / "video.h5", {name: np.eye(len(name), 8) for name in NAMES})
    browser.get(inspect(store, manifest=tmp_path / "m.csv", html=tmp_path / "v.html").html.as_uri())
    assert len(find(browser, ".heat")) == len(NAMES)
    assert [each.text for each in find(browser, "figure .legend span")] == sorted(NAMES) * 2


def test_names_stay_text_in_a_table(browser, tmp_path):
    page = tmp_path / "t.html"
    write_page(
        page, "table.html", title=NAMES[0], note=NAMES[0], header=NAMES[:3], rows=[[NAMES[0], 1.26, None]]
    )
    browser.get(page.as_uri())
    assert [each.text for each in find(browser, "th, td")] == [*NAMES[:3], NAMES[0], "1.3", "–"]
