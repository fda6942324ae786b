"""Runs each network on a region of an RGB frame. A place in a frame is a complex number, x + iy, in pixels.

The sizes, anchors and margins are those that MediaPipe's graphs give for these networks.
"""

import functools
import threading
from typing import Any, NamedTuple

import cv2
import numpy as np

from kinesic.extract.landmarks.weights import network_files

MIN_SCORE, MIN_PALM_SCORE = 0.5, 0.4
# The hand networks know skin by its colour, so a grey picture is tinted: a curve for each of R, G and B.
TINT = (255 * np.linspace(0, 1, 256)[:, None, None] ** [0.6, 0.7, 0.7] * [1.0, 0.8, 0.68]).astype(np.uint8)
# Detections that overlap by more than this are of one thing.
SAME_IOU = 0.3
MAX_DETECTIONS = 8


class Region(NamedTuple):
    """A square that may be turned. `up` leads from its bottom edge to its top edge."""

    centre: complex
    up: complex

    def moved(self, *, scale: float = 1.0, rise: float = 0.0) -> "Region":
        """Move it up by a share of its side, and then scale it about its centre."""
        return Region(self.centre + rise * self.up, scale * self.up)

    def to_frame(self, places: Any) -> Any:
        """Map places in the square, from 0 to 1 + 1j, into the frame."""
        return self.centre + (places - (0.5 + 0.5j)) * 1j * self.up

    def from_frame(self, places: Any) -> Any:
        return (places - self.centre) / (1j * self.up) + (0.5 + 0.5j)

    def cut(self, frame: np.ndarray, size: int, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
        """Return what it holds, upright, as (size, size, 3)."""
        step, corner = 1j * self.up / size, self.to_frame(0)
        matrix = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(frame, matrix, (size, size), flags=flags, borderMode=border)


class Detection(NamedTuple):
    """A face's or a palm's box, and the detector's keypoints."""

    score: float
    centre: complex
    side: float
    points: np.ndarray


class BodyPart(NamedTuple):
    """The places and confidences of a body's or a hand's points, and where to look for it next.

    Attributes:
        handedness: For a hand, the probability that it is a right hand.
    """

    points: np.ndarray
    confidence: np.ndarray
    region: Region
    handedness: float = 0.5


class Network:
    """One network, on one thread. Only the layers that `outputs` need are run."""

    def __init__(self, name: str, outputs: tuple[int, ...]) -> None:
        from kinesic.extract.runtimes._openvino import ov

        core = ov.Core()
        whole = core.read_model(network_files()[name])
        model = ov.Model([whole.get_results()[each] for each in outputs], whole.get_parameters())
        # In bf16, a coordinate would have only eight bits.
        options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        self._request = core.compile_model(model, "CPU", options).create_infer_request()
        self._input, self._lock = self._request.get_input_tensor().data[0], threading.Lock()
        self.size, self._tints = len(self._input), name.startswith(("hand", "palm"))

    def __call__(self, picture: np.ndarray, low: float = 0.0) -> list[np.ndarray]:
        """Return the outputs for a picture, whose values are first spread from `low` to 1."""
        if self._tints and _is_grey(picture):
            picture = cv2.LUT(picture, TINT)
        with self._lock:
            np.multiply(picture, np.float32((1 - low) / 255), out=self._input)
            if low:
                self._input += low
            return [each[0] for each in self._request.infer().to_tuple()]


def _is_grey(picture: np.ndarray) -> bool:
    sample = picture[::16, ::16].astype(int)
    return bool(abs(sample[..., 0] - sample[..., 2]).mean() < 3)


OUTPUTS = {"pose_landmark_full": (0, 1, 3), "hand_landmark_full": (0, 1, 2), "hand_recrop": (0,)}


@functools.cache
def network(name: str) -> Network:
    """Compile a network, once for each process."""
    return Network(name, OUTPUTS.get(name, (0, 1)))


def load_networks() -> None:
    """Compile every network now, so that no frame of a live stream waits for one."""
    for name in network_files():
        network(name)


def detect_faces(frame: np.ndarray, regions: list[Region]) -> list[Detection]:
    """Find people by their faces. The first keypoint is the body's centre, and the second is above it."""
    faces = _detect("pose_detection", frame, regions, anchors={8: 2, 16: 2, 32: 6}, low=-1.0)
    # This detector's boxes are all of one size, so a head's size is taken from its body's.
    return [each._replace(side=abs(each.points[1] - each.points[0]) / 3) for each in faces]


def face_score(frame: np.ndarray, face: Detection) -> float:
    """Return a second detector's probability that this is a face, from close up."""
    net, up = network("face_detection_short_range"), np.sign(face.points[1] - face.points[0])
    return float(_sigmoid(net(Region(face.centre, 2 * face.side * up).cut(frame, net.size), -1.0)[1].max()))


def detect_hands(frame: np.ndarray, regions: list[Region]) -> list[Region]:
    """Find hands by their palms, likeliest first."""
    palms = _detect(
        "palm_detection_full", frame, regions, anchors={8: 2, 16: 6}, low=0.0, min_score=MIN_PALM_SCORE
    )
    ups = [each.side * np.sign(each.points[2] - each.points[0]) for each in palms]
    return [Region(each.centre, up).moved(scale=2.6, rise=0.5) for each, up in zip(palms, ups, strict=True)]


def _detect(
    name: str,
    frame: np.ndarray,
    regions: list[Region],
    anchors: dict[int, int],
    low: float,
    min_score: float = MIN_SCORE,
) -> list[Detection]:
    """Run a single-shot detector in upright regions, with `anchors` to a cell at each stride."""
    net, found = network(name), []
    grids = [np.arange(stride / 2, net.size, stride) for stride in anchors]
    cells = [(grid + 1j * grid[:, None]).ravel() for grid in grids]
    centres = np.concatenate([each.repeat(n) for each, n in zip(cells, anchors.values(), strict=True)])
    for region in regions:
        values, logits = net(region.cut(frame, net.size, cv2.BORDER_CONSTANT), low)
        scores = _sigmoid(logits[:, 0])
        kept = (scores > min_score) & (values[:, 2] > 0)
        places = region.to_frame((_places(values[kept], 2) + centres[kept, None]) / net.size)
        places[:, 1] = values[kept, 2:4].max(axis=1) * abs(region.up) / net.size
        found.append(np.column_stack([scores[kept], places]))
    return _merged(np.concatenate(found))


def _merged(rows: np.ndarray) -> list[Detection]:
    """Do weighted non-maximum suppression on rows of a score, a centre, a side and keypoints."""
    detections: list[Detection] = []
    while len(rows) and len(detections) < MAX_DETECTIONS:
        scores, sides = rows[:, 0].real, rows[:, 2].real
        best = scores.argmax()
        apart, reach = rows[:, 1] - rows[best, 1], (sides + sides[best]) / 2
        width, height = (
            np.clip(reach - abs(d), 0, sides.clip(max=sides[best])) for d in (apart.real, apart.imag)
        )
        same = width * height >= SAME_IOU * (sides**2 + sides[best] ** 2 - width * height)
        mean = np.average(rows[same], axis=0, weights=scores[same])
        detections.append(Detection(scores[best], mean[1], mean[2].real, mean[3:]))
        rows = rows[~same]
    return detections


def body_region(centre: complex, top: complex) -> Region:
    """Return the region that the body network expects, from the hips' centre and a point above the head."""
    return Region(centre, 2.5 * (top - centre))


def find_body(frame: np.ndarray, region: Region) -> BodyPart | None:
    """Return the 33 points of the body in a region."""
    net = network("pose_landmark_full")
    values, presence, heatmaps = net(region.cut(frame, net.size))
    if presence[0] < MIN_SCORE:
        return None
    points = region.to_frame(_refined(_places(values, 5) / net.size, heatmaps))
    return BodyPart(points[:33], _sigmoid(values[3::5][:33]), body_region(*points[33:35]))


def _refined(places: np.ndarray, heatmaps: np.ndarray) -> np.ndarray:
    """Move each place to the centre of mass of the 7 × 7 cells around it, where its heatmap is sure."""
    size, near = len(heatmaps), np.arange(-3, 4)
    columns = (places.real * size).astype(int)[:, None, None] + near
    rows = (places.imag * size).astype(int)[:, None, None] + near[:, None]
    heat = _sigmoid(heatmaps[rows % size, columns % size, np.arange(len(places))[:, None, None]])
    heat *= (rows // size == 0) & (columns // size == 0)
    centres = (heat * (columns + 1j * rows)).sum((1, 2)) / (heat.sum((1, 2)) + 1e-9) / size
    return np.where(heat.max((1, 2)) >= MIN_SCORE, centres, places)


def rough_hand_region(wrist: complex, little: complex, index: complex) -> Region:
    """Return a generous region for a hand, from the body's three points for it."""
    knuckles = (2 * index + little) / 3
    return Region(knuckles, 2 * (knuckles - wrist)).moved(scale=2.7, rise=0.1)


def sharpened_hand_region(frame: np.ndarray, rough: Region) -> Region:
    """Return the region that the hand network expects, from a rough one."""
    net = network("hand_recrop")
    centre, bottom = rough.to_frame(_places(net(rough.cut(frame, net.size))[0].ravel(), 2) / net.size)
    return Region(centre, 2 * (centre - bottom)).moved(rise=0.1)


def find_hand(frame: np.ndarray, region: Region, *, min_score: float = MIN_SCORE) -> BodyPart | None:
    """Return the 21 points of the hand in a region, if the probability of one is at least `min_score`."""
    net = network("hand_landmark_full")
    values, presence, handedness = net(region.cut(frame, net.size))
    if presence[0] < min_score:
        return None
    points = region.to_frame(_places(values, 3) / net.size)
    # The next region is twice the box around all but the fingers' ends, with the knuckles upwards.
    up = np.sign((points[5] + 2 * points[9] + points[13]) / 4 - points[0])
    turned = points[[0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]] / up
    low, high = (complex(end(turned.real), end(turned.imag)) for end in (np.min, np.max))
    size = high - low
    following = Region(((low + high) / 2 + 0.1 * size.real) * up, 2 * max(size.real, size.imag) * up)
    return BodyPart(points, presence.repeat(21), following, float(handedness[0]))


def _places(values: np.ndarray, step: int) -> np.ndarray:
    """Read x and y from the start of every `step` values."""
    return values[..., ::step] + 1j * values[..., 1::step].astype(float)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.clip(-50, 50)))
