"""Uses every kind of report in Chromium, as a researcher would."""

import dataclasses
import functools
import http.server
import threading

import cv2
import numpy as np
import pytest

from kinesic.data.runs.records import RecordingResult
from kinesic.data.tiers import joined
from kinesic.data.types import Extent
from kinesic.pipeline.evaluate import evaluate, write_evaluation
from tests.browser import ODD_NAMES, until
from tests.evaluate.outcomes import clip, fold, make_run, make_video, outcome, segments
from tests.videos import number_in, numbered, write_video

VIDEO = "document.querySelector('video')"
HISTORY = ({"loss": 2.0, "accuracy": 50.0}, {"loss": 1.0, "accuracy": 70.0, "val_loss": 1.5})


def named(result, names):
    sides = {side: getattr(result, side) for side in ("truth", "predicted")}
    renamed = {
        k: tuple(dataclasses.replace(s, label=names[s.label]) for s in own) for k, own in sides.items()
    }
    return dataclasses.replace(result, **renamed)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Two folds of segments, a frame a second. Subject c's name is in every id, and G1's is in G11's."""
    rows = [
        ("rec1", "c", "AAAA--BBBB--CCCC----", "AAAA--------BBBB-AA-"),
        ("rec10", "cd", "BBBBBBBB--CCCCCC----", "BBBBBBBBB-CCCCBB----"),
        *((f"rec{number}", "d", "CCCC", "CCCC") for number in range(20, 32)),
    ]
    names = {"A": "G1", "B": "G11", "C": "G2"}
    first, *rest = (
        named(outcome(*sides, id=id, subject=who, rate=1.0, confidence=0.8), names)
        for id, who, *sides in rows
    )
    folds = fold(first, history=HISTORY), fold(*rest, history=HISTORY)
    return evaluate(make_run(tmp_path_factory.mktemp("run"), *folds, classes=[*names.values()])).report_path


def cards(browser):
    script = "[...document.querySelectorAll('.card')].map((e) => e.innerText.replace(/\\s+/g, ' '))"
    return browser.value(script)


def sides(browser):
    return [" + ".join(browser.texts(f"#{side} .chip")) for side in ("truth", "predicted")]


def choose(browser, name, value):
    browser.find(f"[name={name}] [value='{value}']").click()


def is_in_view(browser, element):
    """Tell whether an element's middle is on the screen, with nothing over it."""
    script = """((element) => {
        const { x, y, width, height } = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    })(arguments[0])"""
    return browser.value(script, element)


def picture_of(element):
    return cv2.imdecode(np.frombuffer(element.screenshot_as_png, np.uint8), cv2.IMREAD_COLOR)


def test_a_click_anywhere_names_the_truth_and_the_prediction(browser, report):
    browser.open(report)
    first, second = browser.find_all("#list canvas")[:2]
    for canvas, seconds, lane, expected in [
        (first, 13, 0, ["G2", "G11"]),
        (first, 8, 1, ["G11", "background"]),
        (first, 18, 0, ["background", "G1"]),
        (second, 12, 0, ["G2", "G2 + G11"]),
    ]:
        browser.click_timeline(canvas, seconds, lane)
        assert sides(browser) == expected
        assert is_in_view(browser, canvas)
    assert browser.find("#caption").text == "rec10, 0:10.0–0:16.0"
    assert browser.texts("#predicted small") == ["0:10.0–0:14.0, 80% sure", "0:14.0–0:16.0, 80% sure"]
    assert (report.parent / browser.find("#elan").get_dom_attribute("href")).is_file()


def test_missed_and_extra_gestures_and_confusions_lead_to_their_examples(browser, report):
    browser.open(f"{report.as_uri()}#show=missed")
    assert cards(browser) == [
        "G11 taken for background rec1 0:06.0–0:10.0",
        "G2 taken for G11 rec1 0:12.0–0:16.0, 80% sure",
    ]
    assert browser.texts("#tabs small")[:4] == ["14", "5", "2", "3"]
    cell = browser.find(".matrix [title='G2 as G11: 6 frames']")
    cell.click()
    assert cards(browser) == [
        "G2 taken for G11 rec1 0:12.0–0:16.0, 80% sure",
        "G2 taken for G11 rec10 0:14.0–0:16.0, 80% sure",
    ]
    assert is_in_view(browser, browser.find(".card"))
    browser.driver.back()
    browser.wait("document.querySelector('#tabs [aria-current]').dataset.show === 'missed'")
    until(lambda: is_in_view(browser, cell))


def test_filters_are_exact_and_survive_back_and_reloading(browser, report):
    def listed():
        return browser.texts("#list .recording b")

    browser.open(report)
    choose(browser, "subject", "c")
    assert listed() == ["rec1"]
    browser.find("#clear").click()
    choose(browser, "truth", "G1")
    assert listed() == ["rec1"]
    browser.find("#clear").click()
    browser.find("[name=id]").send_keys("rec1")
    assert listed() == ["rec1"]
    browser.driver.back()
    until(lambda: (len(listed()), browser.find("[name=id]").get_property("value")) == (10, ""))
    browser.driver.forward()
    until(lambda: listed() == ["rec1"])
    browser.open("about:blank")
    browser.driver.back()
    assert (listed(), browser.find("[name=id]").get_property("value")) == (["rec1"], "rec1")

    browser.find("a[href^='#fold=1']").click()
    browser.find("#later").click()
    browser.click_timeline(browser.find("#list canvas"), 1, 0)
    browser.driver.refresh()
    assert listed() == ["rec29", "rec30", "rec31"]
    assert browser.find("#caption").text == "rec29, 0:00.0–0:04.0"


def test_the_keyboard_does_it_all(browser, report):
    browser.emulate(width=375, height=600)
    browser.open(report)
    canvas = browser.find("#list canvas")
    canvas.send_keys("\n")
    assert sides(browser) == ["G11", "background"]
    browser.press("ARROW_RIGHT", "ARROW_RIGHT", "+")
    assert sides(browser) == ["G2", "G11"]
    assert browser.value("arguments[0].timeline.view", canvas) == [7, 17]
    assert is_in_view(browser, canvas)
    browser.press("TAB", "TAB", "ENTER")
    assert (browser.driver.switch_to.active_element.text, sides(browser)) == (
        "Next mistake",
        ["background", "G1"],
    )
    browser.press("ESCAPE")
    assert browser.driver.switch_to.active_element == canvas
    assert not browser.find("#moment").is_displayed()


@pytest.mark.parametrize("look", ["dark", "forced_colours"])
def test_it_reads_on_a_phone_in_other_colours(browser, report, look):
    browser.emulate(width=375, **{look: True})
    browser.open(report)
    canvas = browser.find("#list canvas")
    browser.click_timeline(canvas, 1, 0)
    assert browser.value("document.documentElement.scrollWidth") <= 375
    broken = """[...document.querySelectorAll("td, th")].filter((cell) => {
        const range = new Range();
        range.selectNodeContents(cell);
        const lines = new Set([...range.getClientRects()].map(({ top }) => Math.round(top)));
        return !cell.closest(".matrix") && lines.size > cell.innerText.split(/[ -]/).length;
    })"""
    assert browser.value(broken) == []
    swatch = picture_of(browser.find(".legend span:nth-child(3) i"))[5, 5].tolist()
    assert swatch == [0x79, 0xA8, 0x5F] == picture_of(canvas)[4, round(canvas.size["width"] * 0.78)].tolist()
    assert (picture_of(browser.find("h1"))[0, -1].mean() < 40) == (look == "dark")


def test_tiers(browser, tmp_path):
    truth = joined({"left": segments("AA--"), "right": segments("-BBB")})
    both = RecordingResult("r", None, Extent(0, 0.4, 10), truth, joined({"left": segments("AA--")}))
    results = [both, dataclasses.replace(both, id="r2")]
    browser.open(write_evaluation(tmp_path, "segment", [results], tiers=["left", "right"]).report_path)
    browser.find("[name=id]").send_keys("r")
    assert browser.texts("#list .recording b") == ["r (right)", "r (left)"]
    browser.find("a[href*='tier=right']").click()
    assert cards(browser) == [f"B taken for background {id} (right) 0:00.10–0:00.40" for id in ("r", "r2")]


@pytest.mark.parametrize("task", ["segment", "classify"])
def test_names_stay_text_and_many_classes_are_all_there(browser, tmp_path, task):
    odd = ODD_NAMES[0]
    outcomes = [clip(name, odd, id=name, subject=name, confidence=0.7) for name in ODD_NAMES]
    outcomes += [clip(f"sign {number}", "sign 0", id=f"c{number}", confidence=0.5) for number in range(45)]
    browser.open(evaluate(make_run(tmp_path, fold(*outcomes), task=task)).report_path)
    if task == "segment":
        assert {*browser.texts("#colours .legend span")} > {each.truth[0].label for each in outcomes}
    for name in ODD_NAMES[1:]:
        browser.value(
            "[...document.links].find((a) => a.title.startsWith(arguments[0])).click()",
            name,
        )
        assert browser.texts(".card .chip") == [name, odd]
    browser.find(".card").click()
    assert sides(browser) == [name, odd]

    browser.find("#clear").click()
    browser.find_all(".card")[-1].click()
    browser.find("#next").click()
    assert browser.find("#status").text == "19–36 of 48"
    assert browser.find(".card").get_dom_attribute("aria-current")


@pytest.fixture
def server(tmp_path):
    """The address of `tmp_path` on Python's own server, which has no range requests."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


# Copies the video's frame on to a canvas. The screen itself may lag, and a file's pixels cannot be read.
COPY_FRAME = """((video) => {
    if (video.seeking || video.readyState < 2) return null;
    const canvas = (window.copied ??= document.body.appendChild(make("canvas", { width: 64, height: 64 })));
    canvas.style = "position: fixed; top: 0; left: 0";
    canvas.getContext("2d").drawImage(video, 0, 0, 64, 64);
    return canvas;
})"""


def play(browser, card, last_frame):
    """Click a card, wait until its video has stopped at `last_frame`, and return how long it played."""
    browser.value(f"window.stopped = false, {VIDEO}.onpause = () => window.stopped = true, null")
    card.click()
    stopped = f"window.stopped && {COPY_FRAME}({VIDEO})"
    until(lambda: number_in(picture_of(browser.wait(stopped))) == last_frame, f"it shows frame {last_frame}")
    return browser.value(f"{VIDEO}.currentTime - {VIDEO}.played.start({VIDEO}.played.length - 1)")


@pytest.mark.parametrize("served", [False, True])
def test_playback_starts_and_stops_at_the_moment(browser, tmp_path, server, served):
    """Each missed gesture is frames 60 to 65 by their pictures, which count to 256."""
    late = 5 + np.arange(602) / 30
    files = {
        write_video(tmp_path / "plays #1 %20手.mp4", numbered(90)): 60,
        write_video(tmp_path / "late.mp4", numbered(602), times=late): 572,
        write_video(tmp_path / "late.webm", numbered(90), times=late, codec="libvpx-vp9"): 60,
        write_video(tmp_path / "slowed.mp4", numbered(90), rate=60): 90,
    }
    outcomes = [
        outcome("-" * first + "A" * 6, "", id=path.name, rate=30.0, media=f"../{path.name}")
        for path, first in files.items()
    ]
    outcomes[-1] = dataclasses.replace(outcomes[-1], media_rate=30.0, media_offset=1.0)
    page = evaluate(
        make_run(tmp_path / "run", fold(*outcomes)), output=tmp_path / "else" / "where"
    ).report_path
    browser.open(f"{server}/else/where/report.html#show=missed" if served else f"{page.as_uri()}#show=missed")
    assert len(cards(browser)) == len(files)
    for card in browser.find_all(".card"):
        assert play(browser, card, 65) == pytest.approx(0.1 if "slowed" in card.text else 0.2, abs=0.01)


def test_frames_stand_in_for_a_video_that_does_not_play(browser, tmp_path):
    make_video(tmp_path / "old.mp4", codec="mpeg4")
    make_video(tmp_path / "old.avi", codec="mpeg4")
    (tmp_path / "broken.avi").write_text("no video")
    files = ["old.mp4", "old.avi", "absent.mp4", "broken.avi"]
    outcomes = [outcome("AABB", "AAAA", id=name, rate=1.0, media=f"../{name}") for name in files]
    browser.open(f"{evaluate(make_run(tmp_path / 'run', fold(*outcomes))).report_path.as_uri()}#show=missed")
    *shown, absent, broken = browser.find_all(".card")
    for card in shown:
        card.click()
        browser.wait(f"{VIDEO}.hidden")
        assert browser.texts("#frames figcaption") == ["0:02.33", "0:03.00", "0:03.67"]
        browser.value("Promise.all([...document.images].map((image) => image.decode()))")
        assert picture_of(browser.find("#frames img"))[20:40, 20:40].mean() == pytest.approx(6 * 23, abs=3)
    for card in (absent, broken):
        card.click()
        assert "no frame" in browser.find("#stage").text
    assert "of 1 recording was not found, such as ../absent.mp4" in browser.find("#explorer").text


@pytest.mark.parametrize("table", ["id,label\na,no\n", "id,video,label\na,a.mp4,no\n"], ids=["tool", "coder"])
def test_a_clip_with_only_a_label_plays_to_its_end(browser, tmp_path, table):
    write_video(tmp_path / "a.mp4", numbered(39))
    (tmp_path / "m.csv").write_text("id,video,label\na,a.mp4,yes\n")
    (tmp_path / "p.csv").write_text(table)
    browser.open(evaluate(tmp_path / "m.csv", predictions=tmp_path / "p.csv", output=tmp_path).report_path)
    assert cards(browser) == ["yes taken for no a"]
    assert play(browser, browser.find(".card"), 38) == pytest.approx(1.3, abs=0.01)
    assert browser.texts("#frames figcaption") == ["0:00.22", "0:00.65", "0:01.08"]


def test_another_tools_segments_of_two_hours(browser, tmp_path):
    rows = [f"{2 * n},{2 * n + 1},{'AB'[n % 2]}\n" for n in range(3600)]
    (tmp_path / "a.csv").write_text("start,end,label\n" + "".join(rows))
    (tmp_path / "m.csv").write_text("id,video,video_rate,annotations\na,a.mp4,2,a.csv\n")
    del rows[3000]
    (tmp_path / "p.csv").write_text("id,start,end,label\n" + "".join(f"a,{row}" for row in rows))
    browser.open(evaluate(tmp_path / "m.csv", predictions=tmp_path / "p.csv", output=tmp_path).report_path)
    browser.find("#list canvas").send_keys("\n")
    assert (browser.find("#caption").text, sides(browser)) == ("a, 1:40:00.0–1:40:01.0", ["A", "background"])
    browser.click_timeline(browser.find("#detail canvas"), 6002.5, 1)
    assert sides(browser) == ["B", "B"]
    assert browser.value("document.querySelectorAll('*').length") < 1000
