"""Draws the sample: a hand that waves, circles and pushes, in colour and depth, with a wrist sensor.

Run `python sample/make.py` from the project's root to write it again.
"""

import csv
from pathlib import Path

import cv2
import numpy as np

RATE, SENSOR_RATE, WIDTH, HEIGHT = 10, 50, 128, 96
GESTURES = {
    "wave": lambda phase: (np.sin(4 * np.pi * phase), 0 * phase, 0 * phase),
    "circle": lambda phase: (np.sin(2 * np.pi * phase), np.cos(2 * np.pi * phase) - 1, 0 * phase),
    "push": lambda phase: (0 * phase, 0 * phase, np.sin(np.pi * phase)),
}


def script(rng):
    """Return six gestures as (start, end, label), with pauses between them."""
    segments, now = [], 0.0
    for label in rng.permutation(2 * list(GESTURES)):
        start = round(now + rng.uniform(0.4, 1.0), 1)
        now = round(start + rng.uniform(1.2, 2.0), 1)
        segments.append((start, now, str(label)))
    return segments


def path_of(segments, times):
    """Return the hand's place at each time, as right, down and forward."""
    places = np.zeros((len(times), 3))
    for start, end, label in segments:
        during = (times >= start) & (times < end)
        places[during] = np.transpose(GESTURES[label]((times[during] - start) / (end - start)))
    return places


def hand(place, home):
    """Return the mask of a palm with five fingers."""
    mask, size = np.zeros((HEIGHT, WIDTH), np.uint8), 8 + 6 * place[2]
    centre = home + place[:2] * (24, 14)
    cv2.circle(mask, centre.astype(int), int(size), 1, -1)
    for angle in np.radians([-160, -120, -95, -70, -40]):
        tip = centre + 2 * size * np.array([np.cos(angle), np.sin(angle)])
        cv2.line(mask, centre.astype(int), tip.astype(int), 1, int(size / 3))
    return mask.astype(bool)


def record(stem, rng, skin, wall):
    """Write one recording's four files."""
    segments, home = script(rng), np.array([64, 66]) + rng.uniform(-8, 8, 2)
    seconds = segments[-1][1] + 0.5
    deep = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    colour = cv2.VideoWriter(f"{stem}_colour.webm", cv2.VideoWriter.fourcc(*"VP90"), RATE, (WIDTH, HEIGHT))
    depth = cv2.VideoWriter(
        f"{stem}_depth.mkv", cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"FFV1"), RATE, (WIDTH, HEIGHT), deep
    )
    for place in path_of(segments, np.arange(round(seconds * RATE)) / RATE):
        mask = hand(place, home)
        colour.write(np.where(mask[..., None], skin, wall).astype(np.uint8))
        depth.write(np.where(mask, 900 - 350 * place[2], 2000).astype(np.uint16))
    colour.release()
    depth.release()
    speeds = np.gradient(path_of(segments, np.arange(round(seconds * SENSOR_RATE)) / SENSOR_RATE), axis=0)
    np.save(f"{stem}_wrist.npy", (SENSOR_RATE * speeds + rng.normal(0, 0.5, speeds.shape)).astype(np.float32))
    write_csv(f"{stem}.csv", [("start", "end", "label"), *segments])


def write_csv(path, rows):
    """Write rows as CSV."""
    with Path(path).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def main():
    """Write two recordings for each of six drawn subjects, and their manifest."""
    rng, rows = (
        np.random.default_rng(0),
        [("id", "colour", "depth", "wrist", "wrist_rate", "annotations", "subject")],
    )
    for subject in "abcdef":
        skin = np.array([130, 165, 225]) * rng.uniform(0.6, 1.1)
        wall = cv2.resize(rng.uniform(30, 110, (3, 4, 3)), (WIDTH, HEIGHT))
        for id in (f"{subject}1", f"{subject}2"):
            stem = f"sample/{id}"
            record(stem, rng, skin, wall)
            rows.append(
                (
                    id,
                    f"{stem}_colour.webm",
                    f"{stem}_depth.mkv",
                    f"{stem}_wrist.npy",
                    SENSOR_RATE,
                    f"{stem}.csv",
                    subject,
                )
            )
    write_csv("data_manifest.csv", rows)


if __name__ == "__main__":
    main()
