import random

import pytest

from kinesic.data.formats.annotations import gather_annotations
from kinesic.data.signals.probe import usual_channels
from kinesic.data.signals.reader import read_signal
from kinesic.data.text import open_text
from kinesic.data.types import Segment, Stream

WESTERN = [
    "",
    "é",
    "ß",
    "°/s",
    "µV",
    "Grüßen",
    "ÄÖÜ",
    "œuf",
    "€5",
    "“ja”",
    "±½",
    "a",
    ";",
    "1,5",
    "\r\n",
    "coding: cp437",
]
OTHERS = ["手を振る", "привет", "👋", "ş", "مرحبا", "→→→"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_the_shortest_texts_come_back_as_written(tmp_path, encoding):
    rng, words = random.Random(0), WESTERN + (OTHERS if encoding != "cp1252" else [])
    for text in [*words, *(" ".join(rng.choices(words, k=rng.randint(2, 6))) for _ in range(150))]:
        (tmp_path / "t").write_bytes(("\ufeff" * (encoding == "utf-16-be") + text).encode(encoding))
        with open_text(tmp_path / "t", newline="") as file:
            assert file.read() == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_sample_never_ends_within_a_character(tmp_path, encoding):
    (tmp_path / "t").write_text(text := "a手👋é,1\n" * 4, encoding)
    for size in range(2, 40, 2):
        with open_text(tmp_path / "t", sample_bytes=size) as file:
            assert file.read() == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("start;end;label\r\n0,5;1,25;Grüßen\r\n", "cp1252"),
        ("start;end;label\r\n" + ";;\r\n" * 20_000 + "0,5;1,25;Grüßen\r\n", "cp1252"),
        ("start\tend\tlabel\r\n0.5\t1.25\tGrüßen\r\n", "utf-16"),
    ],
    ids=["csv", "late letters", "unicode text"],
)
def test_annotations_as_excel_saves_them(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert gather_annotations(tmp_path / "a.txt", []).segments == (Segment(0.5, 1.25, "Grüßen"),)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_signal_with_a_unit_above_and_a_note_far_below(tmp_path, encoding):
    rows = "".join(f"{n / 50},{n},{'Grüßen' if n == 9999 else 'ok'}\n" for n in range(10_000))
    (tmp_path / "s.csv").write_text("Time (s),EMG (µV),note\n" + rows, encoding)
    assert usual_channels([Stream(tmp_path / "s.csv")]) == ("emg_µv",)
    assert read_signal(Stream(tmp_path / "s.csv")).values.ravel().tolist() == list(range(10_000))
