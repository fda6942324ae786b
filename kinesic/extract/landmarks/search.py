"""Says where and how often to run the detectors for somebody who is not being followed."""

import math

import numpy as np

from kinesic.extract.landmarks.networks import Region

MAX_WAIT_SECONDS = 2.0
MAX_TILES_ALONG = 6
# The side of a close tile, as a share of the frame's shorter side.
CLOSE_SHARE = 0.6


class Backoff:
    """Exponential backoff for a search that keeps failing: each wait is `share` times the time so far."""

    def __init__(self, fps: float, share: float) -> None:
        self._longest, self._share = MAX_WAIT_SECONDS * fps, share
        self.reset()

    def reset(self) -> None:
        self._samples, self._next = 0, 0.0

    def due(self) -> bool:
        """Count a sample in which something is missing, and tell whether to search it."""
        self._samples += 1
        if self._samples < self._next:
            return False
        self._next = self._samples + min(self._longest, int(self._share * self._samples))
        return True


def search_regions(frame: np.ndarray) -> list[Region]:
    """Return the whole frame and, if it is long, squares along it, in which people are larger."""
    height, width = frame.shape[:2]
    short, long = sorted((height, width))
    whole = Region(complex(width, height) / 2, -1j * long)
    return [whole, *_tiles(frame, short)] if long > 1.5 * short else [whole]


def close_regions(frame: np.ndarray) -> list[Region]:
    """Return smaller squares, for what is too small to be found in `search_regions`."""
    return _tiles(frame, CLOSE_SHARE * min(frame.shape[:2]))


def _tiles(frame: np.ndarray, side: float) -> list[Region]:
    """Cover the frame with squares that overlap by at least a quarter."""

    def centres(length: int) -> np.ndarray:
        count = 1 + math.ceil((length - side) / (0.75 * side))
        return np.linspace(side / 2, length - side / 2, min(count, MAX_TILES_ALONG))

    return [Region(complex(x, y), -1j * side) for y in centres(len(frame)) for x in centres(frame.shape[1])]
