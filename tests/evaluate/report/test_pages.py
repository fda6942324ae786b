"""Opens the pages of `inspect` and `sweep` in Chromium."""

import numpy as np

from kinesic.data.tables.table import write_table
from kinesic.evaluate.pages import write_page
from kinesic.pipeline.tools.inspect import inspect
from tests.browser import ODD_NAMES as NAMES
from tests.stores import make_store


def test_names_stay_text_in_an_inspection(browser, tmp_path):
    rows = [(name, f"{number}.mp4", name, name) for number, name in enumerate(NAMES)]
    write_table(tmp_path / "m.csv", ["id", "video", "label", "subject"], rows)
    store = make_store(tmp_path / "video.h5", {name: np.eye(len(name), 8) for name in NAMES})
    browser.open(inspect(store, manifest=tmp_path / "m.csv", html=tmp_path / "v.html").html)
    assert len(browser.find_all(".heat")) == len(NAMES)
    assert [each.text for each in browser.find_all("figure .legend span")] == sorted(NAMES) * 2
    browser.emulate(width=375, dark=True)
    assert browser.value("document.documentElement.scrollWidth") <= 375


def test_a_long_legend_is_folded_but_whole(browser, tmp_path):
    rows = [(f"c{number}", f"{number}.mp4", f"sign {number:02}") for number in range(45)]
    write_table(tmp_path / "m.csv", ["id", "video", "label"], rows)
    store = make_store(tmp_path / "video.h5", {id: np.eye(2, 8) * len(id) for id, *_ in rows})
    browser.open(inspect(store, manifest=tmp_path / "m.csv", html=tmp_path / "v.html").html)
    browser.find("figure summary").click()
    assert browser.find("figure .legend span").is_displayed()
    assert browser.texts("figure .legend span") == [label for *_, label in rows]


def test_names_stay_text_in_a_table(browser, tmp_path):
    page = tmp_path / "t.html"
    write_page(
        page, "table.html", title=NAMES[0], note=NAMES[0], header=NAMES[:3], rows=[[NAMES[0], 1.26, None]]
    )
    browser.open(page)
    assert [each.text for each in browser.find_all("th, td")] == [*NAMES[:3], NAMES[0], "1.3", "–"]
