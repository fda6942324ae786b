"""Reads tables of keypoints: wide ones with a row for each frame, and long ones with a row for each point."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from kinesic.data.keypoints.arrays import undo_placeholders
from kinesic.data.keypoints.detections import LABELLED_PICTURES, UNTRACKED, Detections, blank
from kinesic.data.keypoints.headers import Header, deeplabcut_header, plain_header
from kinesic.data.tables.footers import without_footer
from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.samples import GAPS, are_units, is_number, open_signal_rows, parse_samples
from kinesic.data.tables.sheets import HEAD_ROWS, Row, trimmed
from kinesic.data.video.frames import natural_key
from kinesic.errors import KinesicError, listing, raise_faults
from kinesic.guesses import report_guess

PEEKED_CELLS = 100_000
MAX_FRAME = 1 << 40
# Such a column numbers the bodies within each frame, in any order, so it is not a track.
LIST_POSITION = re.compile(r"inst_?\d+|pose_(id|idx|index)|instance_(idx|index)")
NAMED_ROLES = ("individual", "part", "point")
# A file with one hand gets the other's points too, so that all files have the same.
OTHER_SIDE = {"left": "right", "right": "left", "left_hand": "right_hand", "right_hand": "left_hand"}


@contextlib.contextmanager
def _open(path: Path) -> Iterator[tuple[Header, Numbers, Iterator[Row]] | None]:
    with open_signal_rows(path) as (delimiter, rows):
        head = list(itertools.islice(rows, HEAD_ROWS))
        cells = [trimmed([cell.strip() for cell in row]) for _, row in head]
        for top, row in enumerate(cells):
            if not any("y" in cell or "Y" in cell for cell in row) or any(map(is_number, row)):
                continue
            first = top + 1 + any(are_units(each, row) for each in cells[top + 1 : top + 2])
            below = cells[first:]
            filled = [
                [cell for cell in each if cell.lower() not in GAPS]
                for each in itertools.zip_longest(*below, fillvalue="")
            ]
            texts = {index for index, each in enumerate(filled) if each and not is_number(each[0])}
            if header := deeplabcut_header(cells[: top + 1], texts) or plain_header(row, texts):
                samples = without_footer(path, itertools.chain(head[first:], rows))
                yield header, Numbers(path, below, delimiter), samples
                return
        yield None


def table_header(path: Path) -> Header | None:
    """Return what a table's columns are, or None if it holds no keypoints."""
    with _open(path) as opened:
        return opened[0] if opened else None


def read_table_points(path: Path, *, peek: bool) -> Detections | None:
    """Read a table, or return None if it holds no keypoints."""
    with _open(path) as opened:
        if not opened:
            return None
        header, numbers, rows = opened
        if header.from_deeplabcut and "frame" not in header.roles:
            raise KinesicError(f"{path} {LABELLED_PICTURES}")
        if header.others or not (
            header.from_deeplabcut or any(each.axis == "c" for each in header.columns.values())
        ):
            without = f", without the columns {listing(header.others)}" if header.others else ""
            report_guess(path, f"the table is taken for points{without}. If not, set keypoints.<stream>=none")
        used = {index: f"{each.point}.{each.axis}".lstrip(".") for index, each in header.columns.items()}
        used |= {index: role for role, index in header.roles.items()}
        codes: dict[str, dict[str, int]] = {role: {} for role in NAMED_ROLES if role in header.roles}
        rows = itertools.islice(rows, PEEKED_CELLS // len(header.names) + 1 if peek else None)
        names = [used.get(index, "") for index in range(len(header.names))]
        clocks = {header.roles["time"]: 0} if "time" in header.roles else {}
        table, lines = parse_samples(path, _coded(rows, header, codes), names, numbers, clocks)
    return _detections(path, header, table, lines, codes)


def _detections(
    path: Path, header: Header, table: np.ndarray, lines: np.ndarray, codes: dict[str, dict[str, int]]
) -> Detections:
    """Arrange the numbers of a table's points and roles, which are in the header's order."""
    used = {*header.columns, *header.roles.values()}
    position = {index: place for place, index in enumerate(sorted(used))}
    if clocks := [role for role in ("frame", "time") if role in header.roles]:
        filled = ~np.isnan(table).all(axis=1)
        table, lines = table[filled], lines[filled]
    roles = {role: table[:, position[index]] for role, index in header.roles.items()}
    for role in clocks:
        own = roles[role]
        valid = np.isfinite(own) if role == "time" else (own >= 0) & (own < MAX_FRAME) & (own == own.round())
        fault = "there is no time" if role == "time" else "the frame is not a whole number from 0"
        raise_faults(f"{path} cannot be used", [f"{path}, line {line}: {fault}" for line in lines[~valid]])
    if not len(table):
        raise KinesicError(f"{path} holds no values.")
    if "frame" in roles or not clocks:
        frames = roles.get("frame", _repeats(roles.get("individual", np.zeros(len(table))))).astype(np.int64)
    else:
        frames = np.unique(roles["time"], return_inverse=True)[1]
    found = Detections.of_columns(
        path, list(header.columns.values()), frames, table[:, [position[index] for index in header.columns]]
    )
    copies = len(found.frames) // len(frames)
    roles = {role: each.repeat(copies) for role, each in roles.items()}
    clock = (header.names[header.roles["time"]], roles["time"]) if "time" in roles else None
    found = replace(found, clock=clock, numbered="frame" in roles)
    owners = [header.names[header.roles["individual"]]] if "individual" in roles else found.individuals
    if all(map(LIST_POSITION.fullmatch, owners)):
        found = replace(found, tracks=None, individuals=(), solo=False)
    elif "individual" in roles:
        tracks = np.nan_to_num(roles["individual"], nan=UNTRACKED).astype(int)
        found = replace(found, tracks=tracks, individuals=list(codes["individual"]), solo=False)
    if "part" in roles or "point" in roles:
        found = _gathered(path, found, roles, codes)
    if not header.from_deeplabcut:
        undo_placeholders(found.values)
    return replace(found, scored=found.scored or found.sparse or bool(np.isnan(found.values).any()))


def _coded(rows: Iterable[Row], header: Header, codes: dict[str, dict[str, int]]) -> Iterator[Row]:
    """Number the names in `codes` as they come, so that the table holds only numbers."""
    named = [(header.roles[role], known) for role, known in codes.items()]
    for line, cells in rows:
        for index, known in named:
            if index < len(cells) and (name := cells[index].strip()).lower() not in GAPS:
                cells[index] = str(known.setdefault(name.removesuffix(".0"), len(known)))
        yield line, cells


def _repeats(*keys: np.ndarray) -> np.ndarray:
    """Count, for each row, the earlier rows with the same keys."""
    order = np.lexsort(keys)
    starts = np.r_[True, np.diff(np.stack(keys)[:, order]).any(axis=0)]
    counts = np.empty(len(order), int)
    counts[order] = np.arange(len(order)) - np.flatnonzero(starts)[starts.cumsum() - 1]
    return counts


def _gathered(
    path: Path, found: Detections, roles: dict[str, np.ndarray], codes: dict[str, dict[str, int]]
) -> Detections:
    """Join the rows of one individual in one frame, each of which holds a part or a point."""
    keys = np.stack(
        [np.nan_to_num(roles.get(role, -np.ones(len(found.frames))), nan=-1) for role in ("part", "point")]
    )
    pairs, slots = np.unique(keys.T.astype(int), axis=0, return_inverse=True)
    parts = [*(name.lower() for name in codes.get("part", ())), ""]
    points = [*(re.sub(r"^\w+Landmark\.", "", name) for name in codes.get("point", ())), ""]
    held = [(parts[part], points[point]) for part, point in pairs]
    # A row that names no point only says that its frame was looked at.
    named = {
        (part, point) for part, point in held if (point if "point" in roles else part or len(parts) == 1)
    }
    named |= {(OTHER_SIDE.get(part, part), point) for part, point in named}
    ordered = sorted(named, key=lambda pair: (natural_key(pair[0]), natural_key(pair[1])))
    place = {pair: index for index, pair in enumerate(ordered)}
    slots = np.array([place.get(pair, len(place)) for pair in held])[slots.ravel()]
    tracks = np.full(len(slots), UNTRACKED) if found.tracks is None else found.tracks
    # A point that comes again in its frame is someone else's.
    owners = np.stack([found.frames, tracks, _repeats(found.frames, tracks, slots)], axis=1)
    _, firsts, rows = np.unique(owners, axis=0, return_index=True, return_inverse=True)
    values = blank(path, len(firsts), len(place) + 1, *found.values.shape[1:])
    values[rows.ravel(), slots] = found.values
    return replace(
        found,
        points=["_".join(filter(None, (*pair, own))) for pair in ordered for own in found.points],
        frames=found.frames[firsts],
        values=values[:, :-1].reshape(len(firsts), -1, values.shape[-1]),
        tracks=tracks[firsts],
        sparse=True,
        clock=found.clock and (found.clock[0], found.clock[1][firsts]),
    )
