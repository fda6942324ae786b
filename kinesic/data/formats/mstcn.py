"""The layout of MS-TCN and its successors: `features/`, `groundTruth/`, `mapping.txt` and `splits/`."""

import contextlib
import itertools
import json
import logging
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kinesic.data.files import write_text
from kinesic.data.formats.discovery import FileTree, read_json, read_text, streams
from kinesic.data.formats.lists import read_split
from kinesic.data.names import safe_name
from kinesic.data.signals.arrays import write_array
from kinesic.data.store import Store
from kinesic.data.tiers import refuse_tiers
from kinesic.data.timeline import Timeline
from kinesic.data.types import (
    BACKGROUND,
    UNLABELLED,
    Manifest,
    Recording,
    Segment,
    Stream,
    runs_of,
    segment_at,
)
from kinesic.data.video.probe import rate_and_length
from kinesic.errors import KinesicError, command, listing, raise_faults
from kinesic.progress import progress

log = logging.getLogger(__name__)

USUAL_RATE = 15
# Published features can be a few steps longer or shorter than their labels. MS-TCN uses what both have.
MAX_ROWS_APART = 10
# Holds what the layout has no place for: ids, subjects, rates, and boundaries between gestures of one class.
SIDECAR = "kinesic.json"


def read(path: Path, *, copies: Path, rate: float | None = None, split: int | None = None) -> list[Recording]:
    """Read one data set, and save its arrays as time × channel under `copies`, or else find its videos.

    Args:
        rate: Rows per second.
        split: The number of the bundles to use, by default 1.
    """
    tree = FileTree(path)
    folder = tree.need("groundTruth").parent
    sidecar = read_json(folder / SIDECAR) if (folder / SIDECAR).exists() else {}
    mapping = tree.find("mapping.txt") or next((file for file, _ in tree.matching(r"mapping\w*\.txt")), None)
    classes = _classes(mapping) if mapping else None
    if not (parts := read_split(tree, split or 1)) and split:
        raise KinesicError(f"There is no train.split{split}.bundle under {path}. Choose another --split.")
    listed = tree.matching(r"groundTruth/(?:([^/]+)\.txt|([^/.]+))")
    truths = {match[1] or match[2]: file for file, match in listed if file.is_file()}
    # The lists of 50 Salads that came with TCN leave `rgb-` out.
    parts = {f"rgb-{name}" if f"rgb-{name}" in truths else name: part for name, part in parts.items()}
    time_first = _is_time_first(tree)
    faults, recordings, assumed = [], [], False
    for name in progress(list(parts or truths), "Copying features"):
        try:
            labels = _labels(truths.get(name) or tree.need(f"groundTruth/{name}.txt"), classes)
            source, extra = tree.find(f"features/{name}.npy"), sidecar.get("recordings", {}).get(name, {})
            copy, video = None, None if source else tree.video(name)
            if source:
                values = _by_time(source, len(labels), time_first=time_first)
                copy, labels = write_array(copies / f"{safe_name(name)}.npy", values), labels[: len(values)]
            own_rate, seconds = rate_and_length(video) if video else (0.0, 0.0)
            if (frames := round(own_rate * seconds)) > 1.1 * len(labels) + MAX_ROWS_APART:
                raise KinesicError(f"{video} has {frames} frames, but {len(labels)} labels. Give one a frame")
            known = rate or extra.get("rate") or own_rate
            per_second, assumed = float(known or USUAL_RATE), assumed or not known
            segments = _segments(labels, per_second, extra.get("seams", []), sidecar.get("classes", {}))
            id, subject = extra.get("id", name), extra.get("subject")
            found = streams(per_second, features=copy)
            if video:  # Frames past the last label are not background.
                found["video"] = Stream(video, per_second, end=len(labels) / per_second)
            recordings.append(Recording(id, found, segments=segments, subject=subject, split=parts.get(name)))
        except KinesicError as error:
            faults.append(str(error))
        except (AttributeError, TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            message = f"{folder / SIDECAR} does not fit {name}. Delete it, and give --rate."
            raise KinesicError(message) from error
    raise_faults(f"{path} cannot be imported", faults)
    if assumed:
        log.warning("This layout does not record its rate. Using %d rows a second; see --rate.", USUAL_RATE)
    return recordings


def _segments(labels: list[str], rate: float, seams: list[int], names: dict[str, str]) -> tuple[Segment, ...]:
    """Turn a label for each row into gestures. `seams` are the rows at which a class follows itself."""
    edges = sorted({*runs_of(np.array(labels))[0].tolist(), *seams, len(labels)})
    return tuple(
        Segment(first / rate, stop / rate, names.get(labels[first], labels[first]))
        for first, stop in itertools.pairwise(edges)
        if labels[first] != BACKGROUND
    )


def _classes(path: Path) -> dict[str, str]:
    """Return each class under its name and under its index, either of which a label may be."""
    lines = [line.split(maxsplit=1) for line in read_text(path).split("\n") if line.strip()]
    return {words[at].strip(): words[-1].strip() for at in (0, -1) for words in lines}


def _labels(path: Path, classes: dict[str, str] | None) -> list[str]:
    labels = [line.strip() for line in read_text(path).rstrip().split("\n")]
    for number, label in enumerate(labels, 1):
        if not label or (classes and label not in classes):
            raise KinesicError(f"{path}, line {number}: the class {label!r} is not in mapping.txt")
    return [classes[label] for label in labels] if classes else labels


def _array(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise KinesicError(f"{path} is not an array of numbers: {error}") from error


def _is_time_first(tree: FileTree) -> bool:
    """Tell whether time is the first axis: its length varies between files, while the channels do not."""
    shapes = []
    for file, _ in tree.matching(r"features/[^/]+\.npy"):
        with contextlib.suppress(KinesicError):  # It is reported if it is used.
            shapes.append(_array(file).shape)
    return len({shape[:1] for shape in shapes}) > len({shape[1:] for shape in shapes})


def _by_time(path: Path, rows: int, *, time_first: bool) -> np.ndarray:
    """Return features as (time, channels), with no more steps than there are labels."""
    values, slack = _array(path), min(MAX_ROWS_APART, rows // 10)
    for each in (values, values.T) if time_first else (values.T, values):
        if each.ndim == 2 and abs(len(each) - rows) <= slack:
            return each[:rows]
    raise KinesicError(f"{path} has the shape {values.shape}, but {rows} labels need (channels, {rows})")


def write(folder: Path, stores: Iterable[Store], manifest: Manifest) -> Path:
    """Write the labelled recordings, with the stores' channels side by side, and return `folder`.

    Rows are those of the store that has the most for a recording. The others give their row nearest in time,
    or zeros if the recording lacks their stream.
    """
    stores, recordings = list(stores), [each for each in manifest.recordings if each.labelled]
    refuse_tiers(manifest, "MS-TCN's layout")
    if not recordings:
        raise KinesicError(f"{manifest.path} has no labels, and MS-TCN's layout needs them.")
    if absent := [each.id for each in recordings if not _has_features(each, stores)]:
        raise KinesicError(f"{listing(absent)}: no features. Run {command('extract', manifest.path)} first.")
    used = {segment.label for each in recordings for segment in each.segments or ()}
    used |= {each.label for each in recordings if each.label} | {BACKGROUND}
    words = _class_words(sorted(used))
    names = _file_names([each.id for each in recordings])
    extras = {}
    for recording in progress(recordings, "Writing features"):
        id, name = recording.id, names[recording.id]
        holders = [store for store in stores if id in store]
        clock = max(holders, key=lambda store: len(store.times(id)))
        times, extent = clock.times(id), clock.extent(id)
        timeline = Timeline.of_stores(recording, holders, next(iter(recording.streams), None))
        segments = timeline.truth(recording)
        index = segment_at(segments, times + 0.5 / extent.rate)
        labels = np.array([*(words[each.label] for each in segments), BACKGROUND])[index]
        features = np.hstack([_nearest_rows(store, id, times) for store in stores])
        write_array(folder / "features" / f"{name}.npy", features.T)
        write_text(folder / "groundTruth" / f"{name}.txt", _text(labels))
        rate = (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 1 / extent.duration
        seams = np.setdiff1d(runs_of(index)[0], runs_of(labels)[0]).tolist()
        extras[name] = {"id": id, "subject": recording.subject, "rate": round(rate, 6), "seams": seams}
    write_text(folder / "mapping.txt", _text(f"{index} {word}" for index, word in enumerate(words.values())))
    spellings = {word: name for name, word in words.items() if word != name}
    write_text(folder / SIDECAR, json.dumps({"classes": spellings, "recordings": extras}))
    if any(each.split for each in recordings):
        for part in {each.split or "train" for each in recordings}:
            listed = (f"{names[each.id]}.txt" for each in recordings if (each.split or "train") == part)
            write_text(folder / "splits" / f"{part}.split1.bundle", _text(listed))
    else:
        log.warning("%s has no split column, so no bundles were written.", manifest.path)
    if UNLABELLED in used:
        log.warning("Unannotated time has the class %r, which other tools will train on.", UNLABELLED)
    return folder


def _has_features(recording: Recording, stores: list[Store]) -> bool:
    lacking = [store for store in stores if recording.id not in store]
    return len(lacking) < len(stores) and not any(each.recipe.stream in recording.streams for each in lacking)


def _file_names(ids: list[str]) -> dict[str, str]:
    """Keep plain ids as they are. No name has a dot, at which MS-TCN would cut it."""
    counts = Counter(id.lower() for id in ids)
    plain = {name for name, count in counts.items() if count == 1 and safe_name(name) == name}
    return {id: id if id.isascii() and id.lower() in plain else safe_name(id) for id in ids}


def _class_words(classes: list[str]) -> dict[str, str]:
    """Spell each class as one word, since MS-TCN splits mapping.txt at spaces."""
    owners: dict[str, str] = {}
    for name in classes:
        word = re.sub(r"\s", "_", name)
        if owners.setdefault(word, name) != name:
            raise KinesicError(f"{owners[word]!r} and {name!r} are both {word!r} in this layout. Rename one.")
    return {name: word for word, name in owners.items()}


def _nearest_rows(store: Store, id: str, times: np.ndarray) -> np.ndarray:
    """Return the store's row nearest to each time, as (times, width) float32."""
    if id not in store:
        return np.zeros((len(times), store.width), np.float32)
    rows = store.read(id)
    nearest = np.searchsorted((rows.times[1:] + rows.times[:-1]) / 2, times)
    return np.nan_to_num(rows.values[nearest].astype(np.float32))  # An absent row becomes zeros.


def _text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
