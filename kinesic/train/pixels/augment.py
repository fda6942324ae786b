"""Data augmentation of pictures, and the centre crop for testing."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from kinesic.train.pixels.settings import FinetuneSettings


@dataclass(frozen=True)
class Transform:
    """What is done to all pictures of one sample.

    Attributes:
        box: The rows and columns of a crop, which is resized to the pictures' size.
        degrees: A rotation about the centre.
        gain: A factor on the brightness, after `gamma`.
        flow: The pictures that are optical flow, in which mirroring also inverts red.
        lit: The pictures that `gain` and `gamma` apply to. A mask is not among them.
    """

    box: tuple[slice, slice] | None = None
    mirrored: bool = False
    degrees: float = 0.0
    gain: float = 1.0
    gamma: float = 1.0
    flow: slice | None = None
    lit: slice | None = None

    @classmethod
    def draw(cls, size: int, settings: FinetuneSettings, viewed: slice, rng: np.random.Generator) -> Self:
        """Draw a training sample's augmentation.

        Args:
            viewed: The sample's pictures that are in the configured view.
        """
        box = None
        if settings.jitter:
            height, width = np.ceil(size * (1 - settings.jitter * rng.random(2))).astype(int)
            top, left = rng.integers([size - height + 1, size - width + 1])
            box = slice(top, top + height), slice(left, left + width)
        mirrored = settings.flip and rng.random() < 0.5
        if settings.view == "flow":  # Its colours are directions, which light or a rotation would falsify.
            return cls(box, mirrored, flow=viewed)
        degrees = settings.rotation and settings.rotation * rng.uniform(-1, 1)
        if not settings.brightness:
            return cls(box, mirrored, degrees)
        gain, gamma = np.exp(settings.brightness * rng.uniform(-1, 1, 2))
        return cls(box, mirrored, degrees, gain, gamma, lit=viewed)

    @classmethod
    def centre_crop(cls, size: int, share: float) -> Self:
        margin = round(size * (1 - share) / 2)
        return cls((slice(margin, -margin),) * 2 if margin else None)

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """Map (T, size, size, 3) uint8 to the same."""
        sides = pictures.shape[1:3]
        if self.degrees:
            turn = cv2.getRotationMatrix2D(((sides[0] - 1) / 2,) * 2, self.degrees, 1)
            turned = (cv2.warpAffine(each, turn, sides, borderMode=cv2.BORDER_REFLECT) for each in pictures)
            pictures = np.array([*turned])
        if self.box:
            pictures = np.array([cv2.resize(each[self.box], sides) for each in pictures])
        if self.mirrored:
            pictures = pictures[:, :, ::-1].copy()
            if self.flow:
                pictures[self.flow, ..., 0] = 255 - pictures[self.flow, ..., 0]
        if self.lit:
            levels = 255 * self.gain * np.linspace(0, 1, 256) ** self.gamma
            pictures = pictures.copy()
            pictures[self.lit] = levels.round().clip(max=255).astype(np.uint8)[pictures[self.lit]]
        return pictures
