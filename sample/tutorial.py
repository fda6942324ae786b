"""Draws the input files of a tutorial in docs/tutorials/: a ball that waves, circles and pushes.

`python sample/tutorial.py NAME` writes the folder `tutorial/NAME`.
"""

import argparse
import contextlib
from pathlib import Path

import av
import cv2
import numpy as np
from make import GESTURES, HEIGHT, RATE, WIDTH, path_of, script, write_csv

EAF = """<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT AUTHOR="" DATE="2025-01-01T00:00:00Z" FORMAT="3.0" VERSION="3.0"
    xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:noNamespaceSchemaLocation="http://www.mpi.nl/tools/elan/EAFv3.0.xsd">
  <HEADER MEDIA_FILE="" TIME_UNITS="milliseconds">
    <MEDIA_DESCRIPTOR MEDIA_URL="{url}" RELATIVE_MEDIA_URL="./{video}" MIME_TYPE="video/mp4"/>
  </HEADER>
  <TIME_ORDER>{slots}</TIME_ORDER>
  <TIER TIER_ID="Gesture" PARTICIPANT="{person}" LINGUISTIC_TYPE_REF="default-lt">{annotations}</TIER>
  <LINGUISTIC_TYPE LINGUISTIC_TYPE_ID="default-lt" TIME_ALIGNABLE="true"/>
</ANNOTATION_DOCUMENT>
"""
SLOT = '<TIME_SLOT TIME_SLOT_ID="ts{}" TIME_VALUE="{:.0f}"/>'
ANNOTATION = (
    '<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{}" TIME_SLOT_REF1="ts{}" TIME_SLOT_REF2="ts{}">'
    "<ANNOTATION_VALUE>{}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>"
)


def film(path, segments, person, rest=0.5):
    """Write a video of the gestures, in colours and at a place that are the person's own."""
    rng = np.random.default_rng(person)
    colour, wall = rng.uniform(170, 255, 3), cv2.resize(rng.uniform(40, 90, (3, 4, 3)), (WIDTH, HEIGHT))
    home = np.array([64, 62]) + rng.uniform(-4, 4, 2)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as video:
        stream = video.add_stream("h264", RATE, width=WIDTH, height=HEIGHT)
        for place in path_of(segments, np.arange(round((segments[-1][1] + rest) * RATE)) / RATE):
            frame, centre = wall.astype(np.uint8), home + place[:2] * (24, 14)
            cv2.circle(frame, centre.astype(int), int(12 + 12 * place[2]), colour, -1)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())


def elan(rng):
    """Write six videos with an ELAN file each. The last two are not annotated yet."""
    for person in range(1, 7):
        video, segments = Path(f"corpus/talk{person}.mp4"), script(rng)
        film(video, segments, person)
        known = segments if person <= 4 else []
        times = [1000 * time for segment in known for time in segment[:2]]
        text = EAF.format(
            url=video.resolve().as_uri(),
            video=video.name,
            person=f"P{person}",
            slots="".join(SLOT.format(n, time) for n, time in enumerate(times, 1)),
            annotations="".join(
                ANNOTATION.format(n, 2 * n - 1, 2 * n, label) for n, (_, _, label) in enumerate(known, 1)
            ),
        )
        video.with_suffix(".eaf").write_text(text, encoding="utf-8")


def signs(rng):
    """Write a clip of each sign by six signers, and a clip and a longer video of a seventh."""
    rows = [("video", "label", "subject")]
    for person in range(1, 7):
        for label in GESTURES:
            clip = f"signs/{label}/P{person}.mp4"
            film(clip, [(0.2, 0.2 + rng.uniform(1.4, 1.8), label)], person, rest=0.2)
            rows.append((clip, label, f"P{person}"))
    write_csv("signs.csv", rows)
    film("new_clip.mp4", [(0.2, 1.8, "circle")], 7, rest=0.2)
    film("visitor.mp4", [(2.0, 3.6, "wave"), (5.6, 7.2, "push"), (9.2, 10.8, "circle")], 7, rest=2.0)


def cluster(rng):
    """Write five videos with annotations, a manifest that lacks the last one's, and one that has all."""
    rows = [("id", "video", "annotations", "subject")]
    Path("labels").mkdir()
    for person in range(1, 6):
        id, segments = f"day{person}", script(rng)
        film(f"videos/{id}.mp4", segments, person)
        write_csv(f"labels/{id}.csv", [("start", "end", "label"), *segments])
        rows.append((id, f"videos/{id}.mp4", f"labels/{id}.csv", f"P{person}"))
    write_csv("study.csv", [*rows[:-1], ("day5", "videos/day5.mp4", "", "P5")])
    write_csv("study_later.csv", rows)


def main():
    """Write one tutorial's folder, unless it is there and so may hold the reader's work."""
    tutorials = {"elan": elan, "signs": signs, "cluster": cluster}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=tutorials)
    folder = Path("tutorial", parser.parse_args().name)
    if folder.exists():
        parser.error(f"{folder} is there already. Delete it to start again.")
    folder.mkdir(parents=True)
    with contextlib.chdir(folder):
        tutorials[folder.name](np.random.default_rng(0))


if __name__ == "__main__":
    main()
