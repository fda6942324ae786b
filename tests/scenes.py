"""Draws small data sets for training on pixels."""

import cv2
import numpy as np

from tests.videos import write_frames


def write_rows(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def crossing(rng, *, size, frames=8):
    """Return the frames of a dot that crosses from left to right, at a random height."""
    height, shade = int(rng.uniform(0.25, 0.75) * size), rng.integers(20, 90, 3)
    places = np.linspace(rng.uniform(0.1, 0.25), rng.uniform(0.75, 0.9), frames) * size
    ground = np.full((size, size, 3), shade, np.uint8)
    return [cv2.circle(ground.copy(), (int(x), height), size // 8, (255, 255, 255), -1) for x in places]


def dots(folder, count, *, tested=0, size=32, seed=0):
    """Write clips of a crossing dot, of which every other is played backwards, by three subjects."""
    rng, rows = np.random.default_rng(seed), []
    for n in range(count):
        write_frames(folder / f"clip{n}", crossing(rng, size=size)[:: -1 if n % 2 else 1])
        last = ("test" if n >= count - tested else "train") if tested else "abc"[n // 2 % 3]
        rows.append((f"clip{n}", 5, "left" if n % 2 else "right", last))
    return write_rows(
        folder / "clips.csv", f"video,video_rate,label,{'split' if tested else 'subject'}", rows
    )


def blobs(folder, count, *, size=48, dark=False):
    """Write pictures of a skin-coloured blob on noise, and their masks."""
    rng = np.random.default_rng(0)
    for n in range(count):
        centre, axes = rng.integers(size // 3, 2 * size // 3, 2), rng.integers(size // 6, size // 3, 2)
        mask = cv2.ellipse(
            np.zeros((size, size), np.uint8), centre.tolist(), axes.tolist(), 0, 0, 360, 255, -1
        )
        picture = rng.integers(0, 160, (size, size, 3), np.uint8)
        picture[mask > 0] = (130, 160, 220)
        cv2.imwrite(str(folder / f"{n}.png"), picture)
        cv2.imwrite(str(folder / f"{n}_mask.png"), ~mask if dark else mask)
    return write_rows(
        folder / "pairs.csv", "image,mask", [(f"{n}.png", f"{n}_mask.png") for n in range(count)]
    )
