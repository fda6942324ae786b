"""Opens each page in Chromium."""

import base64
import dataclasses

import cv2
import numpy as np
import pytest

from kinesic.data.tables.table import write_table
from kinesic.evaluate.pages import write_page
from kinesic.pipeline.evaluate import evaluate
from kinesic.pipeline.tools.inspect import inspect
from tests.browser import ODD_NAMES as NAMES
from tests.evaluate.outcomes import clip, fold, make_run, make_video, outcome
from tests.stores import make_store


def test_a_click_plays_the_moment_or_shows_its_frames(browser, tmp_path):
    make_video(tmp_path / "plays #1 %20手.mp4")
    make_video(tmp_path / "old.mp4", codec="mpeg4")
    make_video(tmp_path / "old.avi", codec="mpeg4")
    (tmp_path / "broken.avi").write_text("no video")
    files = ["plays #1 %20手.mp4", "old.mp4", "old.avi", "absent.mp4", "broken.avi"]
    outcomes = [outcome("AABB", "AABB", id=name, rate=1.0, media=f"../{name}") for name in files]
    history = ({"loss": 2.0, "accuracy": 50.0}, {"loss": 1.0, "accuracy": 70.0, "val_loss": 1.5})
    run = make_run(tmp_path / "run", fold(*outcomes, history=history))
    browser.open(evaluate(run, output=tmp_path / "else" / "where").report_path)
    browser.emulate(height=2000)
    plays, *others, absent, broken = browser.find_all(".predicted button:last-child")

    plays.click()
    browser.wait("document.querySelector('video').currentTime > 2")
    assert browser.value("document.querySelector('video').played.start(0)") == 2
    for button in others:
        button.click()
        source = browser.wait("document.querySelector('#stage img')?.src")
        picture = cv2.imdecode(np.frombuffer(base64.b64decode(source.split(",")[1]), np.uint8), 0)
        assert 6 * 20 <= picture.mean() <= 6 * 30
    for button in (absent, broken):
        button.click()
        assert "no frames" in browser.find_all("#stage")[0].text
    browser.find_all("#close")[0].click()
    assert not browser.find_all("#moment")[0].is_displayed()


@pytest.mark.parametrize("task", ["segment", "classify"])
def test_names_stay_text_in_a_report(browser, tmp_path, task):
    outcomes = [clip(name, NAMES[0], id=name, subject=name, confidence=0.7) for name in NAMES]
    outcomes += [dataclasses.replace(outcomes[0], id=f"right {number}") for number in range(20)]
    browser.open(evaluate(make_run(tmp_path, fold(*outcomes), task=task)).report_path)
    for name in NAMES:
        assert name in [
            each.get_attribute("textContent") for each in browser.find_all(".matrix th[scope=row]")
        ]
        assert name in browser.find_all("#review")[0].text
    assert browser.find_all("#recordings > *")[0].text.startswith(NAMES[1])
    browser.find_all("#more")[0].click()
    assert len(browser.find_all("#recordings > *")) == len(outcomes)
    browser.find_all("#find")[0].send_keys("PROTO")
    assert len(browser.find_all("#recordings > *")) == 1
    browser.find_all("#review button")[0].click()
    assert browser.find_all("#caption")[0].text.startswith(NAMES[1])


def test_names_stay_text_in_an_inspection(browser, tmp_path):
    rows = [(name, f"{number}.mp4", name, name) for number, name in enumerate(NAMES)]
    write_table(tmp_path / "m.csv", ["id", "video", "label", "subject"], rows)
    store = make_store(tmp_path / "video.h5", {name: np.eye(len(name), 8) for name in NAMES})
    browser.open(inspect(store, manifest=tmp_path / "m.csv", html=tmp_path / "v.html").html)
    assert len(browser.find_all(".heat")) == len(NAMES)
    assert [each.text for each in browser.find_all("figure .legend span")] == sorted(NAMES) * 2


def test_names_stay_text_in_a_table(browser, tmp_path):
    page = tmp_path / "t.html"
    write_page(
        page, "table.html", title=NAMES[0], note=NAMES[0], header=NAMES[:3], rows=[[NAMES[0], 1.26, None]]
    )
    browser.open(page)
    assert [each.text for each in browser.find_all("th, td")] == [*NAMES[:3], NAMES[0], "1.3", "–"]
