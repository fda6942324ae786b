"""Picks one individual out of a file's detections, following those that the tool did not track."""

from pathlib import Path

import numpy as np

from kinesic.data.keypoints.detections import UNTRACKED, Detections
from kinesic.errors import KinesicError, listing
from kinesic.guesses import report_guess

MAX_INDIVIDUALS = 100
# An untracked individual who is seen for less than this share of the longest track is a false detection.
MIN_SHARE = 0.1
# A body that lies further than this share of its size from everyone known is someone new.
MAX_JUMP = 0.5


def pick(path: Path, found: Detections, values: np.ndarray, person: str | None) -> np.ndarray:
    """Return the indices of one individual's detections.

    Args:
        values: Those of `found`, with a confidence of 0 for the missing points.
        person: A name in the file, or else a number counted from the left from 1.
    """
    seen = np.flatnonzero(values[..., -1].any(axis=1))
    seen = seen[np.argsort(found.frames[seen], kind="stable")]
    tracks = np.full(len(seen), UNTRACKED) if found.tracks is None else found.tracks[seen]
    groups = [(found.individuals[track], seen[tracks == track]) for track in np.unique(tracks[tracks >= 0])]
    if len(loose := seen[tracks == UNTRACKED]):
        followed = _follow(path, found.frames[loose], values[loose])
        others = [("", loose[followed == track]) for track in np.unique(followed)]
        least = MIN_SHARE * max(len(rows) for _, rows in groups + others)
        groups += [(name, rows) for name, rows in others if len(rows) >= least]
        if any(len(rows) < least for _, rows in others):
            report_guess(
                path, "a body that is seen only briefly is taken for a false detection, and left out"
            )
    groups.sort(key=lambda group: _middle(values[group[1]]))
    names = [name for name, _ in groups]
    if person and person in found.individuals:
        return dict(groups).get(person, seen[:0])
    if not groups or (len(groups) == 1 and (found.solo or not person)):
        return groups[0][1] if groups else seen
    if person and person.isdecimal() and 1 <= int(person[:9]) <= len(groups):
        return groups[int(person) - 1][1]
    held = listing(f"{number} ({name})" if name else number for number, name in enumerate(names, 1))
    fault, means = f"no person {person!r}" if person else "several individuals", " or name" * any(names)
    raise KinesicError(
        f"{path} holds {fault}. From the left, it has {held}. "
        f"Give one's number{means} in the manifest's column person, with a row for each."
    )


def _middle(values: np.ndarray) -> float:
    return float(np.median(values[..., 0][values[..., -1] > 0]))


def _follow(path: Path, frames: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give each detection the track whose latest detection is nearest. The frames must be sorted."""
    _, firsts, counts = np.unique(frames, return_index=True, return_counts=True)
    tracks = np.zeros(len(frames), int)
    if (most := counts.max()) == 1:
        return tracks
    if most > MAX_INDIVIDUALS:
        crowded = f"frame {frames[firsts[counts.argmax()]]} has {most} individuals"
        raise KinesicError(f"{path}: {crowded}, and the limit is {MAX_INDIVIDUALS}. Check the frame numbers.")
    places = np.where(values[..., -1:] > 0, values[..., :2].astype(float), np.nan)  # (n, points, 2)
    centres = np.nanmean(places, axis=1)
    reach = MAX_JUMP * np.linalg.norm(np.nanmax(places, axis=1) - np.nanmin(places, axis=1), axis=1)
    last: list[int] = []  # Each track's latest detection.
    for first, count in zip(firsts, counts, strict=True):
        rows = np.arange(first, first + count)
        gaps = np.linalg.norm(places[rows, None] - places[last], axis=3)  # (count, tracks, points)
        shared = np.isfinite(gaps).sum(axis=2)
        apart = np.linalg.norm(centres[rows, None] - centres[last], axis=2)
        costs = np.where(shared, np.nansum(gaps, axis=2) / shared.clip(1), apart)
        waiting, free = set(range(count)), set(range(len(last)))
        for row, track in zip(*np.unravel_index(costs.argsort(axis=None), costs.shape), strict=True):
            far = costs[row, track] > max(reach[first + row], reach[last[track]]) > 0
            # Tracks never outnumber the bodies in the fullest frame, so someone who returns rejoins theirs.
            if row in waiting and track in free and not (far and len(last) + len(waiting) <= most):
                tracks[first + row], last[track] = track, first + row
                waiting.remove(row)
                free.remove(track)
        for new in sorted(waiting):
            tracks[first + new] = len(last)
            last.append(first + new)
    return tracks
