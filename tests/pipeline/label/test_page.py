"""The page in Chromium, against the real server and its workers."""

import numpy as np
import pytest

import kinesic
from kinesic.data.files import write_text
from kinesic.data.manifest.reader import read_manifest
from tests.browser import ODD_NAMES
from tests.labelling import PROPOSALS, LabelPage
from tests.signals import CLASSES, QUICK, clips, gestures, read_csv, write_csv
from tests.videos import numbered, write_video

# Reads the bars of `numbered` from the picture that the browser shows.
SHOWN = """(() => {
  const video = document.querySelector('video'), canvas = new OffscreenCanvas(64, 64);
  const context = canvas.getContext('2d', { willReadFrequently: true });
  if (video.seeking || video.readyState < 2) return -1;
  context.drawImage(video, 0, 0);
  const bits = [4, 12, 20, 28, 36, 44, 52, 60].map((x) => +(context.getImageData(x, 32, 1, 1).data[0] > 127));
  return parseInt(bits.join(''), 2);
})()"""
ASKED = {"set": QUICK, "modalities": "hand"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Two people are labelled, and two are not. The videos have sound, and a codec that no browser plays."""
    folder = tmp_path_factory.mktemp("study")
    rows = [["id", "video", "video_offset", "hand", "hand_rate", "annotations", "split"]]
    for row in read_csv(gestures(folder, subjects="abcd")):
        id, frames = row["id"], len(np.load(folder / row["hand"]))
        write_video(folder / f"{id}.avi", numbered(frames), codec="mpeg4", rate=10, sound=("mp2", 0, 3, 1))
        cells = [f"{id}.avi", -0.5 * (id == "b1") or "", row["hand"], 10, row["annotations"] * (id < "c")]
        rows.append([id, *cells, "test" * (id == "d1")])
    with kinesic.label(write_csv(folder / "m.csv", rows), **ASKED) as started:
        yield started


def opened(browser, server, id):
    page = LabelPage(browser, server.url, id)
    page.wait_until_open(id, video=True)
    return page


def hold_the_model(server, monkeypatch):
    """Tell the learner of no edit, so that no new proposals arrive between two keys."""
    monkeypatch.setattr(server._session, "notify", lambda *_: None)


def spans(segments):
    return [(round(each.start, 2), round(each.end, 2), each.label) for each in segments]


def on_disk(server, id):
    return next(each for each in read_manifest(server.manifest).recordings if each.id == id)


def test_the_video_steps_frame_by_frame_and_plays_with_its_sound(browser, server):
    page = opened(browser, server, "a0")
    page.press("HOME", *["ARROW_RIGHT"] * 7, "ARROW_LEFT")
    browser.wait(f"{SHOWN} === 6")
    assert page.text("#time") == "0:00.600, frame 6"
    first = next(each for each in page.labels() if each.label in CLASSES)
    page.press("HOME", ".", ".", "k")
    browser.wait(f"document.querySelector('video').paused && {SHOWN} === {round(first.end * 10) - 1}")
    assert browser.value("document.querySelector('video').webkitAudioDecodedByteCount") > 0

    page.press("PAGE_DOWN", "PAGE_DOWN", "PAGE_DOWN")
    page.wait_until_open("b1", video=True)
    page.press("HOME", "ARROW_RIGHT")
    browser.wait(f"{SHOWN} === 6")  # This video began half a second before the recording.


def test_a_gesture_is_marked_moved_split_relabelled_and_undone(browser, server):
    page, history = opened(browser, server, "d1"), []
    end = round(page.labels()[0].end, 2)

    def expect(*edges_and_labels):
        edges, labels = (0, *edges_and_labels[1::2], end), edges_and_labels[::2]
        history.append(wanted := list(zip(edges, edges[1:], labels, strict=False)))
        assert spans(page.labels()) == wanted
        assert spans(on_disk(server, "d1").segments) == wanted

    page.drag(1.02, 2.02)
    page.press("1")
    expect("?", 1, "down", 2, "?")
    page.press("0")  # Nothing has played, so nothing is rest.
    assert spans(page.labels()) == history[-1]
    page.drag(2, 3.02, nudge=-2)
    expect("?", 1, "down", 3, "?")
    page.drag(1.52)
    page.press("s")
    expect("?", 1, "down", 1.5, "down", 3, "?")
    page.press("2")
    expect("?", 1, "down", 1.5, "left", 3, "?")
    page.drag(2)
    page.drag(2, 2.52)
    expect("?", 1, "down", 1.5, "background", 2, "left", 3.5, "?")
    page.press_with("SHIFT", "ARROW_RIGHT")
    page.press_with("SHIFT", "o")
    expect("?", 1, "down", 1.5, "background", 2, "left", 3, "?")
    page.press("HOME", "i", "ARROW_RIGHT", "ARROW_RIGHT", "o", "c", ODD_NAMES[0], "ENTER")
    expect(ODD_NAMES[0], 0.2, "?", 1, "down", 1.5, "background", 2, "left", 3, "?")
    page.press_with("CONTROL", "a")
    page.press("0")
    assert "?" not in {each.label for each in page.labels()}
    for earlier in reversed(history):
        page.press_with("CONTROL", "z")
        assert spans(page.labels()) == earlier
    page.press_with("CONTROL", "y")
    assert spans(page.labels()) == history[1]
    assert ODD_NAMES[0] in browser.texts("#classes span")
    page.wait_until_idle()
    assert page.proposals() == []  # The row is for testing.
    assert not on_disk(server, "d1").proposed


def test_proposals_count_only_once_accepted_and_wait_while_they_are_selected(browser, server, monkeypatch):
    page, truth = opened(browser, server, "c0"), read_csv(server.manifest.with_name("c0.csv"))
    page.wait_until_idle()
    assert page.text("#work") == "The proposals are up to date."
    hold_the_model(server, monkeypatch)
    proposals = page.proposals()
    assert [each.label for each in proposals[1::2]] == [each["label"] for each in truth]
    assert [each.start for each in proposals[1::2]] == pytest.approx(
        [float(t["start"]) for t in truth], abs=0.25
    )
    assert not on_disk(server, "c0").labelled

    page.press("ENTER", "ENTER", "ENTER", "ENTER", "x")
    assert spans(page.labels()[1:2]) == spans(proposals[1:2])
    assert [each.label for each in page.labels()] == ["background", proposals[1].label, "background", "?"]
    assert on_disk(server, "c0").proposed
    page.press("ESCAPE")
    page.drag((proposals[5].start + proposals[5].end) / 2, lane=PROPOSALS)
    (selected,) = (each for each in page.proposals() if each.label == proposals[5].label)
    # Another tab swaps two classes in all that was labelled, which the model then learns.
    for id in "a0", "a1", "b0", "b1":
        file = server.manifest.with_name(f"{id}.csv")
        file.write_text(
            file.read_text()
            .replace(selected.label, "#")
            .replace(proposals[3].label, selected.label)
            .replace("#", proposals[3].label)
        )
    server.manifest.touch()
    monkeypatch.undo()
    page.wait_until_idle()
    assert selected in page.proposals()
    page.press("ESCAPE")
    assert selected.label not in {each.label for each in page.proposals()}


def test_it_jumps_to_doubt_and_labels_like_stretches_together(browser, server):
    page = opened(browser, server, "a0")
    page.wait_until_idle()
    page.press("n")
    assert page.text("#title") in ("c0", "c1", "d0")
    browser.wait("document.getElementById('hint').textContent.startsWith('Stretch')")
    browser.driver.back()
    page.wait_until_open("a0")
    example = next(each for each in page.labels() if each.label in CLASSES)
    page.drag((example.start + example.end) / 2)
    page.press("l")
    browser.wait("document.querySelector('#hits video')?.currentTime > 0")
    ids = [text.split(",")[0] for text in browser.texts("#hits label")]
    assert set(ids) <= {"c0", "c1", "d0"}
    for id in "c1", "d0":
        browser.find_all("#hits label")[ids.index(id)].click()
    browser.find("#apply").click()
    browser.wait("!document.querySelector('[data-action=undo]').disabled")
    for id in "c1", "d0":
        assert [each.label for each in on_disk(server, id).segments] == ["?", example.label, "?"]
    page.press_with("CONTROL", "z")
    assert [each.label for id in ("c1", "d0") for each in on_disk(server, id).segments] == ["?", "?"]


def test_two_tabs_and_an_editor_never_write_over_each_other(browser, server):
    browser.expected += ["409", "422"]
    page, file = opened(browser, server, "a1"), server.manifest.with_name("a1.csv")
    first = browser.driver.current_window_handle
    page.drag(0.02, 0.32)
    page.press("1")
    browser.driver.switch_to.new_window("tab")
    browser.emulate()
    other = opened(browser, server, "a1")
    other.drag(0.15)
    other.press("2")
    browser.driver.close()
    browser.driver.switch_to.window(first)
    page.press_with("CONTROL", "z")
    assert "changed elsewhere" in page.text("#problem")
    browser.wait("document.querySelector('canvas').timeline.lanes[1].segments[0].label === 'left'")

    kept = file.read_text()
    page.drag(0.15)
    write_text(file, broken := kept + "1,x,up\n")  # In one step, since the server may read it at any time.
    page.press("1")
    assert ("a1.csv, line" in page.text("#problem"), page.text("#saved")) == (True, "Not done")
    assert file.read_text() == broken
    write_text(file, kept)


def test_clips_without_video_are_labelled_with_a_key_each(browser, tmp_path, monkeypatch):
    rows = read_csv(clips(tmp_path, CLASSES * 4, lengths=(9, 14)))
    table = [["hand", "label"], *([row["hand"], row["label"] * (n < 9)] for n, row in enumerate(rows))]
    with kinesic.label(write_csv(tmp_path / "m.csv", table), set=QUICK) as server:
        page = LabelPage(browser, server.url)
        assert page.text("#title") == "9.npy"
        page.wait_until_idle()
        hold_the_model(server, monkeypatch)
        browser.wait("document.querySelector('canvas').timeline.lanes[1].name === 'movement'")
        page.press("c", "a new class", "ENTER", "ENTER", "c", "Left", "ENTER", "ENTER")
        browser.emulate(width=375, dark=True)
        assert browser.value("document.documentElement.scrollWidth") <= 375
        browser.check()
        browser.clear()
    found = [(each["label"], each["label_source"]) for each in read_csv(tmp_path / "m.csv")[9:]]
    assert found == [("up", "proposal"), ("left", ""), ("left", "proposal")]
