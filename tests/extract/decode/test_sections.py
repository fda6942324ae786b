import dataclasses

import numpy as np
import pytest

import kinesic
from kinesic.data.recipe import Recipe
from kinesic.data.types import Stream
from kinesic.extract.decode import sections
from kinesic.extract.decode.reader import JobReader
from kinesic.extract.decode.sections import SplitJob, section_counts
from kinesic.extract.jobs import Failed, Job
from kinesic.extract.runtimes.base import InputSpec
from tests.data.video.test_reader import KINDS, punch
from tests.extract.common import contents
from tests.videos import PLAIN, textured, write_frames, write_video

RECIPES = {
    "picture": Recipe(fps=3.0, encoder="any"),
    "moving": Recipe(fps=7.0, encoder="any", view="flow"),
    "flow": Recipe(fps="native", view="flow", size=16, pooling="grid"),
}
SPECS = {"picture": InputSpec(16, 5), "moving": InputSpec(16, 3)}
TICKS = {
    "constant": np.arange(400),
    "variable": np.cumsum(np.random.default_rng(0).choice([1, 1, 2, 3], 400)),
    "gaps": np.cumsum(np.random.default_rng(0).choice([1] * 15 + [40], 400)),
}


@pytest.fixture(autouse=True)
def _small_files_are_split(monkeypatch):
    monkeypatch.setattr(sections, "MIN_BYTES", 1)


def summed_up(messages):
    """Return each modality's frames, times and values, with how the stream ended."""
    *chunks, end = messages
    found = {}
    for chunk in chunks:
        rows = zip(chunk.frames.tolist(), chunk.times.tolist(), chunk.values, chunk.repeats, strict=True)
        found.setdefault(chunk.modality, []).extend((*row[:2], row[2].tobytes()) for row in rows if row[3])
    return found, end


def split(job, count, spoil=lambda messages: messages):
    """Return a job's joined messages, from sections that are read last to first, and how many had frames."""
    parts, used = SplitJob(job, count, None), 0
    for section in reversed(parts.sections):
        messages = list(JobReader(SPECS, threads=1).read(section))
        used += messages[-1].count > 0
        parts.keep(section, spoil(messages))
    joined = parts.joined()
    joined = joined and list(joined)
    parts.close()
    return joined, used


@pytest.mark.parametrize("offset", [7.25, -3.33])
def test_a_video_with_an_offset_is_split_alike(tmp_path, offset):
    path = write_video(tmp_path / "h264.mp4", textured(400, size=(64, 64)), rate=10, **KINDS["h264.mp4"])
    job = Job("a", Stream(path, start=max(0, offset), offset=offset), {"picture": RECIPES["picture"]})
    joined, used = split(job, 3)
    assert used > 1
    assert summed_up(joined) == summed_up(JobReader(SPECS, threads=1).read(job))


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        *(
            (name, "constant")
            for name in ("h264.avi", "h264.ts", "hevc.mp4", "av1.mp4", "live.webm", "fragments.mp4")
        ),
        *((name, rate) for name in ("h264.mp4", "vp9.webm", "mjpeg.avi") for rate in TICKS),
    ],
)
def test_sections_give_exactly_what_one_pass_gives(tmp_path, name, rate):
    path = write_video(
        tmp_path / name, textured(400, size=(64, 64)), rate=10, times=TICKS[rate] / 10, **KINDS[name]
    )
    for stream in (Stream(path), Stream(path, start=3.33, end=36.01)):
        joined, used = split(job := Job("a", stream, RECIPES), 5)
        assert used > 1
        assert summed_up(joined) == summed_up(JobReader(SPECS).read(job))


def test_a_folder_with_a_missing_frame_is_split_too(tmp_path):
    (write_frames(tmp_path, textured(120, size=(32, 32))) / "70.png").unlink()
    joined, used = split(job := Job("a", Stream(tmp_path, rate=4.0), RECIPES), 3)
    assert used == 3
    assert summed_up(joined) == summed_up(JobReader(SPECS).read(job))


@pytest.mark.parametrize("stream", [{"rate": 12.0}, {"end": 3.0}], ids=["stated rate", "short"])
def test_what_cannot_be_cut_is_one_section(tmp_path, stream):
    job = Job("a", Stream(write_video(tmp_path / "a.mp4", textured(200), rate=10), **stream), RECIPES)
    joined, used = split(job, 4)
    assert used == 1
    assert summed_up(joined) == summed_up(JobReader(SPECS).read(job))


@pytest.mark.parametrize("change", [{"index": 7}, {"seconds": 7.0}, {"checksum": 7}, None])
def test_sections_that_disagree_or_fail_are_not_joined(tmp_path, change):
    def spoil(messages):
        end = messages[-1]
        if not end.first.index:
            return messages
        return [
            *messages[:-1],
            dataclasses.replace(end, first=dataclasses.replace(end.first, **change))
            if change
            else Failed(""),
        ]

    job = Job("a", Stream(write_video(tmp_path / "a.mp4", textured(200), rate=10)), RECIPES)
    assert split(job, 2, spoil) == (None, 2)


def test_large_videos_come_first_and_are_split_by_size(tmp_path):
    for name, size in {"short": 100, "long": 11_800, "picked": 100}.items():
        (tmp_path / name).write_bytes(bytes(size))
    jobs = [Job(name, Stream(tmp_path / name), {"m": Recipe()}) for name in ("short", "long")]
    jobs.append(Job("picked", Stream(tmp_path / "long"), {"m": Recipe(sampling="count")}))
    assert [(job.id, count) for job, count in section_counts(jobs, 4)] == [
        ("long", 6),
        ("picked", 1),
        ("short", 1),
    ]
    assert section_counts(jobs, 1) == [(job, 1) for job in jobs]


@pytest.mark.parametrize("runtime", ["auto", "torch"])
def test_stores_do_not_depend_on_the_number_of_decoders(tmp_path, runtime, monkeypatch):
    write_video(tmp_path / "clips/long.mp4", textured(300), rate=10)
    write_video(tmp_path / "clips/short.mp4", textured(7), rate=10)
    read, keep = [], SplitJob.keep
    monkeypatch.setattr(SplitJob, "keep", lambda *arguments: read.append(arguments[1].id) or keep(*arguments))
    for count in (1, 3):
        settings = {"extract": {"decoders": count, "runtime": runtime}, "modalities.picture.size": 32}
        kinesic.extract(tmp_path / "clips", tmp_path / str(count), set=settings)
    assert read.count("long.mp4") > 2
    assert contents(tmp_path / "1") == contents(tmp_path / "3")


def test_damage_fails_a_split_video_as_it_does_a_whole_one(tmp_path):
    path = write_video(tmp_path / "a.mkv", (next(textured(1, seed=seed)) for seed in range(300)), rate=10)
    punch(path, bytearray(path.read_bytes()))
    (one,), (other,) = (
        kinesic.extract(path, tmp_path / "out", config=PLAIN | {"extract.decoders": count}).failures
        for count in (1, 3)
    )
    assert one == other
    assert "damaged" in one.reason
