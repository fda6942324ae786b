"""Tells from a table's header whether it holds keypoints, and what each column is."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from kinesic.data.keypoints.arrays import MIN_TRIPLES
from kinesic.data.keypoints.detections import CONFIDENCE_NAMES, Column, axis_of
from kinesic.data.tables.clocks import is_time_name
from kinesic.data.tables.table import column_name

_NUMBER = r"(_?(id|idx|index|no|num|number))?"
_POINT = r"(landmark|keypoint|joint|node|point|body_?part|lm)"
# The first name that fits a role takes it, so the better ones come first.
ROLES = {
    "frame": (rf"frame({_NUMBER}|_?count|s)",),
    "individual": (
        rf"(track|person|individual|animal){_NUMBER}(_name)?",
        r"(pose|body|instance)_(id|idx|index)",
    ),
    "part": (r"handedness|hand_(label|type|side)", r"hand|side|part|(landmark_)?type", rf"hand{_NUMBER}"),
    "point": (rf"{_POINT}_name", rf"{_POINT}{_NUMBER}", r"name|id|idx|index"),
}
# Columns that describe a frame, and measure no movement.
_NOTE = re.compile(
    r"|unnamed_0|row_id|labels?|class|subject|fps|video(_.*)?|.*(width|height|presence|score|detected)|"
    + "|".join(each for patterns in ROLES.values() for each in patterns)
)
# Vectors that are not places, and the letters that abbreviate them, as in a_x and g_x.
_SENSOR = re.compile(
    r"(.*_)?([a-z]*acc(el[a-z]*)?|gyr[a-z]*|mag(n[a-z]*)?|grav[a-z]*|imu|sensor|quat[a-z]*|euler|orient[a-z]*"
    r"|rot(ation[a-z]*)?|ang(le|ular)?|(lin|ang)?vel|[a-z]*velocity|force|torque|moment|gaze)\d*(_.*)?"
)
_ABBREVIATION = re.compile(r"[a-z]|[agm]\d+")
_VALUE = "|".join(("x", "y", "z", *CONFIDENCE_NAMES))
_POINT_FIRST = re.compile(rf"(?P<point>.+?)(?:[_-]|(?<=\d))(?P<axis>{_VALUE})")
_AXIS_FIRST = re.compile(rf"(?P<axis>{_VALUE})(?:_|(?=\d))(?P<point>.+)")
_OWNED = re.compile(r"((?:inst|track|person|individual|animal)_?\d+)_(.+)")
# A table with more unknown columns than this for each column of a point holds other measurements too.
MAX_OTHERS = 0.25


@dataclass(frozen=True)
class Header:
    """The columns of a table of keypoints, by their positions.

    Attributes:
        roles: Of those that it has: `frame`, `time`, `individual`, `part` such as a hand, and, in a table
            with a row for each point, `point`.
        others: The names of columns of numbers that are left out, and may be measurements.
        from_deeplabcut: If so, its zeros are coordinates, and not missing points.
    """

    names: list[str]
    columns: dict[int, Column]
    roles: dict[str, int]
    others: list[str] = field(default_factory=list)
    from_deeplabcut: bool = False


def deeplabcut_header(rows: list[list[str]], texts: set[int]) -> Header | None:
    """Read the rows scorer, bodyparts and coords, with individuals if there are several."""
    levels = {row[0].lower(): row for row in rows if row}
    if not rows[-1] or rows[-1][0].lower() != "coords" or "bodyparts" not in levels:
        return None
    individuals, points, columns = levels.get("individuals", []), levels["bodyparts"], {}
    individual = point = ""
    for index, cell in enumerate(rows[-1]):
        if axis := axis_of(cell.lower()):  # A merged cell of a workbook holds its name only once.
            individual = "".join(individuals[index : index + 1]) or individual
            point = "".join(points[index : index + 1]) or point
            columns[index] = Column(individual, point, axis)
    roles = {} if 0 in texts else {"frame": 0}  # The rows of training data start with a picture's path.
    return Header(["frame", *rows[-1][1:]], columns, roles, from_deeplabcut=True) if columns else None


def plain_header(cells: list[str], texts: set[int]) -> Header | None:
    """Read one row of names, such as `nose_x`, `noseX` or `x0`, or else `landmark,x,y`.

    Args:
        texts: The columns that hold words.
    """
    names = [column_name(re.sub(r"(?<=[a-z])(?=[XYZ]$)", "_", cell)) for cell in cells]
    roles = _roles(names)
    long = {"x", "y"} <= set(names) and "point" in roles and bool({"frame", "time"} & roles.keys())
    # A bare `id` beside x and y may as well count samples, so only an explicit name will do without frames.
    long = long and ("frame" in roles or bool(re.match(_POINT, names[roles["point"]])))
    points = _points(names, long=long)
    columns: dict[int, Column] = {}
    for point, axes in points.items():
        individual, own = owned.groups() if (owned := _OWNED.fullmatch(point)) else ("", point)
        columns |= {index: Column(individual, own, axis) for axis, index in axes.items()}
    if not long:
        roles.pop("point", None)
        if "part" in roles and names[roles["part"]] in ("type", "part"):  # It may as well be a label.
            del roles["part"]
    if not {"frame", "time"} & roles.keys():
        roles.pop("part", None)
        if names[:1] in ([""], ["unnamed_0"]) and "individual" not in roles and 0 not in texts:
            roles["frame"] = 0  # The index of a data frame.
    known = {*columns, *roles.values(), *texts, *(at for at, name in enumerate(names) if is_time_name(name))}
    others = [name for index, name in enumerate(names) if index not in known and not _NOTE.fullmatch(name)]
    if not (long or _is_skeleton(points, names)) or len(others) > MAX_OTHERS * len(columns) + 4 * long:
        return None
    return Header(names, dict(sorted(columns.items())), roles, others)


def _roles(names: list[str]) -> dict[str, int]:
    """Return the column that best fits each role, for those that any fits."""
    roles = {}
    for role, patterns in ROLES.items():
        fitting = (index for each in patterns for index, name in enumerate(names) if re.fullmatch(each, name))
        if (index := next(fitting, None)) is not None:
            roles[role] = index
    clocks = [index for index, name in enumerate(names) if is_time_name(name)]
    return roles | ({"time": clocks[0]} if clocks else {})


def _points(names: list[str], *, long: bool) -> dict[str, dict[str, int]]:
    """Return the column of each axis, by point. A long table has one point, which has no name."""
    points: dict[str, dict[str, int]] = defaultdict(dict)
    for index, name in enumerate(names):
        if long and (axis := axis_of(name)):
            points[""].setdefault(axis, index)
        elif not long and (match := _POINT_FIRST.fullmatch(name) or _AXIS_FIRST.fullmatch(name)):
            points[match["point"]].setdefault(axis_of(match["axis"]) or "", index)
    return {point: axes for point, axes in points.items() if {"x", "y"} <= axes.keys()}


def _is_skeleton(points: dict[str, dict[str, int]], names: list[str]) -> bool:
    if any(_SENSOR.fullmatch(point) or f"{point}_w" in names for point in points):
        return False
    if any("c" in axes for axes in points.values()):
        return True
    if any(map(_ABBREVIATION.fullmatch, points)):
        return False
    return len(points) >= (MIN_TRIPLES if all(map(str.isdecimal, points)) else 2)
