"""Views: what an encoder is shown of each frame.

A view is made for one stream and called with its sampled pictures in order. It returns (size, size, 3)
uint8 in RGB order. To add one, write a class and give it a line in `VIEWS`.
"""

import cv2
import numpy as np
from PIL import Image

from kinesic.data.recipe import Recipe
from kinesic.data.video.pictures import in_colour

# The size that a view is taken at when no encoder sets one.
RAW_SIZE = 128


def resize(picture: np.ndarray, size: int) -> np.ndarray:
    """Resize to a square with torchvision's antialiased bilinear filter, which the encoders learnt on.

    OpenCV's and FFmpeg's own filters move ResNet-50's features to a cosine of 0.999 or less.
    """
    return np.asarray(Image.fromarray(halved(picture, size)).resize((size, size), Image.Resampling.BILINEAR))


def halved(picture: np.ndarray, size: int) -> np.ndarray:
    """Halve each side until it is under four times `size`, which is quick and changes next to nothing."""
    while max(sides := picture.shape[1::-1]) >= 4 * size:
        picture = cv2.resize(picture, [side // 2 if side >= 4 * size else side for side in sides])
    return picture


class Colour:
    """The frame as it is. Depth in 16 bits is painted."""

    def __init__(self, recipe: Recipe, size: int) -> None:
        self.recipe, self.size = recipe, size

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(resize(self._cropped(picture), self.size), cv2.COLOR_BGR2RGB)

    def unresized(self, picture: np.ndarray) -> np.ndarray:
        """Return the view before its last resizing, which is left to a GPU."""
        if type(self).__call__ is not Colour.__call__:  # That view is worked out at the final size.
            return self(picture)
        return cv2.cvtColor(halved(self._cropped(picture), self.size), cv2.COLOR_BGR2RGB)

    def cells(self, picture: np.ndarray) -> np.ndarray:
        """Return the row of a modality that has no encoder: the view, averaged over a grid."""
        values = self._values(picture)
        side = {"mean": 1, "flatten": self.size}.get(self.recipe.pooling, self.recipe.grid)
        return cv2.resize(values, (side, side), interpolation=cv2.INTER_AREA).transpose(2, 0, 1).ravel()

    def _values(self, picture: np.ndarray) -> np.ndarray:
        return self(picture) / np.float32(255)

    def _cropped(self, picture: np.ndarray) -> np.ndarray:
        left, top, right, bottom = (
            int(edge * side) for edge, side in zip(self.recipe.crop, picture.shape[1::-1] * 2, strict=True)
        )
        box = picture[top : max(bottom, top + 1), left : max(right, left + 1)]
        return in_colour(box, self.recipe.depth_range)


class Grey(Colour):
    """Brightness alone."""

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(self._grey(picture), cv2.COLOR_GRAY2RGB)

    def _grey(self, picture: np.ndarray) -> np.ndarray:
        return resize(cv2.cvtColor(self._cropped(picture), cv2.COLOR_BGR2GRAY), self.size)


class Glove(Grey):
    """Grey, and black wherever the colour is outside all of the recipe's ranges."""

    def _cropped(self, picture: np.ndarray) -> np.ndarray:
        box = super()._cropped(picture)
        colours = cv2.cvtColor(box, cv2.COLOR_BGR2HSV) if self.recipe.mask_space == "hsv" else box
        mask = np.zeros(box.shape[:2], np.uint8)
        for low, high in self.recipe.mask_ranges:
            mask |= cv2.inRange(colours, np.array(low), np.array(high)).astype(np.uint8, copy=False)
        return cv2.bitwise_and(box, box, mask=mask)


class Flow(Grey):
    """DIS optical flow since the previous sampled frame, in hundredths of the frame's side.

    As a picture, red and green are the motion right and down about mid-grey, and blue is its size. The
    scale is a square root, so that small motions show and a tenth of the frame saturates.
    """

    def __init__(self, recipe: Recipe, size: int) -> None:
        super().__init__(recipe, size)
        self._previous: np.ndarray | None = None
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._dis.setFinestScale(1)

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        flow = self._flow(picture)
        length = np.hypot(flow[..., :1], flow[..., 1:]) + 1e-6
        strength = np.sqrt(np.minimum(length / 10, 1))
        return (np.dstack([0.5 + 0.5 * strength * flow / length, strength]) * 255).round().astype(np.uint8)

    def _values(self, picture: np.ndarray) -> np.ndarray:
        flow = self._flow(picture)
        if self.recipe.pooling != "directions":
            return flow
        # Kept apart, opposite motions in one cell do not cancel. The root lets slow ones count.
        flow /= np.sqrt(cv2.magnitude(*cv2.split(flow)) + np.float32(1e-3))[..., None]
        return cv2.merge([flow, -flow]).clip(min=0)  # Right, down, left and up.

    def _flow(self, picture: np.ndarray) -> np.ndarray:
        grey = self._grey(picture)
        previous, self._previous = self._previous, grey
        if previous is None:
            return np.zeros((self.size, self.size, 2), np.float32)
        return self._dis.calc(previous, grey, None) * np.float32(100 / self.size)  # type: ignore[call-overload]


# A depth camera's frames need nothing that the colour view does not do; the name says what they are.
VIEWS: dict[str, type[Colour]] = {
    "colour": Colour,
    "depth": Colour,
    "flow": Flow,
    "glove": Glove,
    "grey": Grey,
}
