"""Views: what is taken from each sampled frame. To add one, subclass `View` and list it in `VIEWS`."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, final

import cv2
import numpy as np
from PIL import Image

from kinesic.data.recipe import Recipe
from kinesic.data.skeleton import with_skeleton
from kinesic.data.video.pictures import crop_edges, cropped, in_colour
from kinesic.errors import KinesicError, listing, require, unknown
from kinesic.extract.landmarks.tracking import Tracker
from kinesic.extract.landmarks.weights import DIGEST, fetch_networks
from kinesic.schema import build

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


@dataclasses.dataclass(frozen=True)
class NoSettings:
    """The settings of a view that has none of its own."""


class View:
    """Turns one stream's sampled frames, which it is shown in order, into pictures or rows.

    With an encoder, it is called and gives pictures. Each is encoded and pooled by itself, and their rows
    are put side by side. With no encoder, `row` is called instead. A view defines either or both, and
    `history`. It runs in a decoding process, which must be able to import its class.

    Attributes:
        Settings: A dataclass with a default for every field. `Recipe.options` holds its values.
        size: The side of the pictures that it gives.
        stack_size: How many it gives for each sample, such as crops or a window of earlier frames.
    """

    Settings: ClassVar[type] = NoSettings
    stack_size = 1

    def __init__(self, recipe: Recipe, size: int) -> None:
        self.recipe, self.size, self.settings = recipe, size, self.settings_of(recipe)

    @classmethod
    def settings_of(cls, recipe: Recipe) -> Any:
        """Check a recipe's options, and return them as `Settings`."""
        if recipe.options and cls.Settings is NoSettings:
            raise KinesicError(f"The {recipe.view} view has no options. Remove: {listing(recipe.options)}.")
        return build(cls.Settings, recipe.options, "options")

    @classmethod
    def completed(cls, recipe: Recipe) -> Recipe:
        """Fill in what a store is to record of the view, such as its weights' digest."""
        return recipe

    @classmethod
    def prepare(cls) -> None:
        """Fetch what the view needs, or refuse. It is called before any frame is read."""

    @classmethod
    def history(cls, recipe: Recipe) -> int | None:
        """Return how many earlier samples a result depends on. None means all, so no video is split."""
        return None

    def __call__(self, picture: np.ndarray) -> np.ndarray | None:
        """Return (size, size, 3) or (stack_size, size, size, 3) uint8 RGB; None if its subject is absent."""
        raise KinesicError(f"the {self.recipe.view} view gives no picture. Use it with no encoder")

    def unresized(self, picture: np.ndarray) -> np.ndarray | None:
        """Return what a call does, but at any height and width if a GPU can do the last resizing."""
        return self(picture)

    def row(self, picture: np.ndarray) -> np.ndarray:
        """Return (width,) floats, all NaN if its subject is absent. By default, the pooled pictures."""
        shape, seen = (self.stack_size, self.size, self.size, 3), self(picture)
        values = np.full(shape, np.nan, np.float32) if seen is None else seen.reshape(shape) / np.float32(255)
        return np.concatenate([self.pooled(each) for each in values])

    def shown(self, picture: np.ndarray) -> np.ndarray | None:
        """Return what `preview` draws. By default, the pictures."""
        return self(picture)

    def remarks(self) -> list[str]:
        """Return what the user should be told, once the whole stream has been seen."""
        return []

    def cropped(self, picture: np.ndarray) -> np.ndarray:
        """Return the recipe's crop of a frame, in 8-bit BGR."""
        return cropped(picture, self.recipe.crop, self.recipe.depth_range)

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """Average (size, size, channels) over the recipe's grid, into a row."""
        side = {"mean": 1, "flatten": self.size}.get(self.recipe.pooling, self.recipe.grid)
        return cv2.resize(values, (side, side), interpolation=cv2.INTER_AREA).transpose(2, 0, 1).ravel()


@final  # A subclass that changed `__call__` would inherit an `unresized` that does not match it.
class Colour(View):
    """The frame as it is. Depth in 16 bits is painted."""

    @classmethod
    def history(cls, recipe: Recipe) -> int:
        return 0

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(resize(self.cropped(picture), self.size), cv2.COLOR_BGR2RGB)

    def unresized(self, picture: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(halved(self.cropped(picture), self.size), cv2.COLOR_BGR2RGB)


class Grey(View):
    """Brightness alone."""

    @classmethod
    def history(cls, recipe: Recipe) -> int:
        return 0

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(self._grey(picture), cv2.COLOR_GRAY2RGB)

    def _grey(self, picture: np.ndarray) -> np.ndarray:
        return resize(cv2.cvtColor(self.cropped(picture), cv2.COLOR_BGR2GRAY), self.size)


class Glove(Grey):
    """Grey, and black wherever the colour is outside all of the recipe's ranges."""

    def cropped(self, picture: np.ndarray) -> np.ndarray:
        box = super().cropped(picture)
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

    @classmethod
    def history(cls, recipe: Recipe) -> int:
        return 1

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        flow = self._flow(picture)
        length = np.hypot(flow[..., :1], flow[..., 1:]) + 1e-6
        strength = np.sqrt(np.minimum(length / 10, 1))
        return (np.dstack([0.5 + 0.5 * strength * flow / length, strength]) * 255).round().astype(np.uint8)

    def row(self, picture: np.ndarray) -> np.ndarray:
        flow = self._flow(picture)
        if self.recipe.pooling == "directions":
            # Kept apart, opposite motions in one cell do not cancel. The root lets slow ones count.
            flow /= np.sqrt(cv2.magnitude(*cv2.split(flow)) + np.float32(1e-3))[..., None]
            flow = cv2.merge([flow, -flow]).clip(min=0)  # Right, down, left and up.
        return self.pooled(flow)

    def _flow(self, picture: np.ndarray) -> np.ndarray:
        grey = self._grey(picture)
        previous, self._previous = self._previous, grey
        if previous is None:
            return np.zeros((self.size, self.size, 2), np.float32)
        return self._dis.calc(previous, grey, None) * np.float32(100 / self.size)  # type: ignore[call-overload]


class Landmarks(View):
    """75 points of a body and its hands: x and y as fractions of the whole frame, and a confidence."""

    def __init__(self, recipe: Recipe, size: int) -> None:
        super().__init__(recipe, size)
        self._tracker = Tracker(recipe.person, 30.0 if recipe.fps == "native" else recipe.fps)
        self._found = False

    @classmethod
    def completed(cls, recipe: Recipe) -> Recipe:
        if recipe.encoder:
            raise KinesicError(f"The landmarks view gives points. Remove its encoder, {recipe.encoder}.")
        return dataclasses.replace(recipe, keypoints="xyc", weights=DIGEST)

    @classmethod
    def prepare(cls) -> None:
        require("openvino", extra="cpu", purpose="Finding landmarks")
        fetch_networks()

    def row(self, picture: np.ndarray) -> np.ndarray:
        return self.start_row(picture)()

    def start_row(self, picture: np.ndarray) -> Callable[[], np.ndarray]:
        """Find the body, and return a function that adds the hands to give the row. Call those in order."""
        frame = cv2.cvtColor(self.cropped(picture), cv2.COLOR_BGR2RGB)
        body = self._tracker.body(frame)
        return lambda: self._row_of(self._tracker.points(frame, *body), picture)

    def _row_of(self, points: np.ndarray, picture: np.ndarray) -> np.ndarray:
        if not (found := points[:, 2] > 0).any():
            return np.full(points.size, np.nan, np.float32)
        self._found = True
        corner = crop_edges(picture, self.recipe.crop)[:2]
        points[found, :2] = (points[found, :2] + corner) / picture.shape[1::-1]
        return points.ravel()

    def shown(self, picture: np.ndarray) -> np.ndarray:
        small = cv2.cvtColor(in_colour(picture), cv2.COLOR_BGR2RGB)
        scale = 2 * RAW_SIZE / max(picture.shape[:2])
        small = cv2.resize(
            small, [math.ceil(scale * side) for side in picture.shape[1::-1]], interpolation=cv2.INTER_AREA
        )
        return with_skeleton(small, self.row(picture))

    def remarks(self) -> list[str]:
        if self._found:
            return []
        person, people = self.recipe.person, self._tracker.people
        if people:
            reason = f"it never shows a person {person}. Set `person` to {people} or less"
        else:
            reason = f"no person {person} is found in it" if person else "nobody is found in it"
        return [f"it has no landmarks, as {reason}"]


# A depth camera's frames need nothing that the colour view does not do; the name says what they are.
VIEWS: dict[str, type[View]] = {
    "colour": Colour,
    "depth": Colour,
    "flow": Flow,
    "glove": Glove,
    "grey": Grey,
    "landmarks": Landmarks,
}


def view_of(recipe: Recipe) -> type[View]:
    """Return the class of a recipe's view."""
    if recipe.view not in VIEWS:
        raise unknown("view", recipe.view, VIEWS)
    return VIEWS[recipe.view]


def prepare_views(recipes: Iterable[Recipe]) -> None:
    """Let each view fetch what it needs, or refuse, before any frame is read."""
    names = set()
    for recipe in recipes:
        names |= {recipe.view, "landmarks"} if recipe.follow == "person" else {recipe.view}
    for name in names & VIEWS.keys():
        VIEWS[name].prepare()
