"""Pools an encoder's maps by how they change from one sampled frame to the next."""

import numpy as np


class Changes:
    """Follows one stream. A row says what is where things move, and then how much each channel changed.

    Both halves are the same wherever in the frame the gesture is made, and a still background adds
    nothing to either. Where nothing has changed, as in the first frame, the first half is the plain mean.
    """

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None

    @np.errstate(all="ignore")  # Rows that are not finite are refused by name, further on.
    def __call__(self, maps: np.ndarray) -> np.ndarray:
        """Turn the stream's next (frames, cells, channels) into (frames, 2 × channels)."""
        rows = []
        for cells in maps:
            squares = np.square(cells - (cells if self._previous is None else self._previous))
            weights = squares.sum(axis=1) + np.float32(1e-12)
            moving = np.einsum("c,ck->k", weights / weights.sum(), cells)
            rows.append(np.concatenate([moving, np.sqrt(squares.mean(axis=0))]))
            self._previous = cells
        return np.stack(rows)
