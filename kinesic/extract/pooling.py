"""Pools an encoder's maps by how they change from one sampled frame to the next."""

from types import ModuleType
from typing import Any

import numpy as np


class ChangePooling:
    """Pools one stream's feature maps into rows of two halves.

    The first half is the mean of the cells, weighted by how much each has changed. The second is the root
    mean square change of each channel. Neither depends on where in the frame the gesture is made, or on a
    still background. Where nothing has changed, as in the first frame, the first half is the plain mean.
    """

    def __init__(self) -> None:
        self._previous: Any = None
        self.weights: Any = None  # (frames, cells), for the latest frames.

    @np.errstate(all="ignore")  # `StreamEncoder` refuses rows that are not finite.
    def __call__(self, maps: Any, count: int | None = None, xp: ModuleType = np) -> Any:
        """Turn the stream's next (frames, cells, channels) into (frames, 2 × channels), on their device.

        Args:
            count: The number of frames that are not padding. By default, all.
            xp: The maps' library: numpy or torch.
        """
        before = xp.concatenate([maps[:1] if self._previous is None else self._previous, maps[:-1]])
        self._previous = xp.asarray(maps[:count][-1:], copy=True)
        squares = xp.square(maps - before)
        weights = squares.sum(2) + 1e-12
        self.weights = weights / weights.sum(1)[:, None]
        moving = xp.einsum("nc,nck->nk", self.weights, maps)
        return xp.concatenate([moving, xp.sqrt(squares.mean(1))], axis=1)
