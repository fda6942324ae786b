"""Makes a manifest out of class folders, folders of videos and single files."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from kinesic.data.keypoints.hdf5 import holds_poses
from kinesic.data.keypoints.openpose import FRAME_FILE
from kinesic.data.keypoints.reader import HDF5_SUFFIXES
from kinesic.data.manifest.columns import KINDS
from kinesic.data.names import SPLITS, class_faults, suffix
from kinesic.data.signals.reader import SIGNAL_SUFFIXES
from kinesic.data.tables.sheets import TABLE_SUFFIXES
from kinesic.data.types import UNLABELLED, Manifest, Recording, Stream, StreamKind
from kinesic.data.video.frames import PICTURE_SUFFIXES, RARE_SUFFIXES, VIDEO_SUFFIXES, natural_key
from kinesic.errors import KinesicError, listing, raise_faults
from kinesic.guesses import report_guess

log = logging.getLogger(__name__)

STREAM_NAMES: dict[StreamKind, str] = {"pictures": "video", "signal": "signal"}
# Labels, notes, sound, and the indexes and small copies that cameras write beside a clip.
SIDE_SUFFIXES = frozenset(
    ".aae .bdm .bdmv .bim .boris .bup .clpi .cpi .db .doc .docx .eaf .html .ifo .ini .log .lrf .lrv .m4a "  # noqa: SIM905
    ".md .modd .moff .moi .mp3 .mpl .mpls .pdf .pfsx .pgi .py .srt .thm .vtt .wav .xml .xmp "
    ".yaml .yml".split()
)

Parts = tuple[str, ...]


def read_folder(folder: Path, *, labels: bool) -> Manifest:
    """Read `[split/][class/]clip`, where a clip is a video, a folder of frames or a signal."""
    kind, clips = _clips(folder)
    if clips == [()]:
        return read_sources([folder])
    tops = {parts[0] for parts in clips if len(parts) > 1}
    has_splits = bool(tops) and all(top.lower() in SPLITS for top in tops)
    classed = labels and any(len(parts) > 1 + has_splits for parts in clips)
    root = folder.absolute()
    recordings, faults = [], []
    places: dict[str, str] = {}
    for parts in clips:
        relative = "/".join(parts)
        where = f"{folder}/{relative}"
        split = SPLITS.get(parts[0].lower()) if has_splits else None
        above = parts[has_splits:-1]
        label = as_text(above[0]) if classed and len(above) == 1 and above[0] != UNLABELLED else None
        if label:
            places.setdefault(label, where)
        elif classed and len(above) > 1:
            faults.append(f"{where}: any of {listing(above)} may be its class. Move it, or write a manifest")
        elif classed and not above and split != "test":
            faults.append(f"{where}: it is in no class folder. Move it into one, or out of {folder}")
        streams = {STREAM_NAMES[kind]: Stream(root / relative)}
        recordings.append(Recording(as_text(relative), streams, label=label, split=split, where=where))
    raise_faults(f"{folder} cannot be read as class folders", faults + class_faults(places))
    return Manifest(folder, tuple(recordings), {STREAM_NAMES[kind]: kind}, "classify" if places else None)


def read_sources(paths: Sequence[Path]) -> Manifest:
    """Read files and folders as unlabelled recordings, whose ids are their paths as given."""
    found: dict[Path, Path] = {}
    kinds: dict[StreamKind, Path] = {}
    for path in paths:
        kind, clips = _clips(path) if path.is_dir() else (KINDS.get(suffix(path.name), "pictures"), [()])
        kinds.setdefault(kind, path)
        for parts in clips:
            clip = path.joinpath(*parts)
            found.setdefault(clip.absolute(), clip)
    if len(kinds) > 1:
        raise KinesicError(
            f"{kinds['pictures']} is video and {kinds['signal']} is a signal. "
            "Give one kind at a time, or pair them in a manifest."
        )
    name = STREAM_NAMES[kind]
    ids = {path: as_text(given.as_posix()) for path, given in found.items()}
    recordings = tuple(Recording(ids[path], {name: Stream(path)}, where=str(found[path])) for path in found)
    return Manifest(paths[0], recordings, {name: kind}, None)


def as_text(name: str) -> str:
    """Read a file name as UTF-8 whatever the locale, escaping bytes that are not."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _clips(folder: Path) -> tuple[StreamKind, list[Parts]]:
    """Find the clips under a folder. Videos always count, and else the commonest kind of file does."""
    found: dict[str, list[Parts]] = {"videos": [], "frames": [], "arrays": [], "tables": [], "unknown": []}
    try:
        _walk(str(folder), (), frozenset(), found)
    except OSError as error:
        raise KinesicError(f"{error.filename} cannot be read: {error.strerror}.") from None
    videos, frames, arrays, tables, unknown = found.values()
    if any(len(parts) > 1 for parts in tables):
        tables = [parts for parts in tables if len(parts) > 1]
    # Pictures beside clips are thumbnails, and files beside frames are their metadata.
    parents = {parts[:depth] for parts in videos + frames for depth in range(len(parts))}
    if thumbnails := parents.intersection(frames):
        report_guess(folder.joinpath(*min(thumbnails)), "pictures beside clips are taken for thumbnails")
    frames = [parts for parts in frames if parts not in thumbnails]
    framed = set(frames)
    arrays, tables = ([parts for parts in each if parts[:-1] not in framed] for each in (arrays, tables))
    signals = max(arrays, tables, key=len)
    if not videos and len(signals) > len(frames):
        kind: StreamKind = "signal"
        clips, left = signals, frames + min(tables, arrays, key=len)
    else:
        kind, clips, left = "pictures", videos + frames, arrays
    if strays := sorted("/".join(parts) for parts in unknown if parts[:-1] not in framed):
        fix = "To read a video with such a suffix, name it in a manifest's column `video`"
        log.warning("%s: left out %s, of no known kind. %s.", folder, listing(strays, limit=3), fix)
    if not clips:
        raise KinesicError(f"{folder} holds no videos, frames, signals or data_manifest.csv.")
    if left:
        names = listing(map("/".join, left), limit=3)
        log.warning("%s: left out %s. To use several kinds of file, write a manifest.", folder, names)
    return kind, sorted(clips, key=lambda parts: [(natural_key(part), part) for part in parts])


def _walk(folder: str, parts: Parts, above: frozenset[object], found: dict[str, list[Parts]]) -> None:
    """Sort what is under a folder into `found`, following any link that does not lead to a folder above."""
    state = os.stat(folder)  # noqa: PTH116
    if (state.st_dev, state.st_ino) in above:
        return
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not entry.name.startswith((".", "__MACOSX", "~$", "@eaDir"))]
    pictures = poses = False
    common = VIDEO_SUFFIXES - RARE_SUFFIXES
    copies = {each.name.rpartition(".")[0] for each in entries if suffix(each.name) in common}
    for entry in entries:
        ending = suffix(entry.name)
        if entry.is_dir():
            _walk(entry.path, (*parts, entry.name), above | {(state.st_dev, state.st_ino)}, found)
        elif ending in PICTURE_SUFFIXES:
            pictures = True
        elif ending in RARE_SUFFIXES and entry.name.rpartition(".")[0] in copies:
            report_guess(entry.path, "it is left out, as the original of the video that is named like it")
        elif ending in VIDEO_SUFFIXES:
            found["videos"].append((*parts, entry.name))
        elif ending == ".json":
            poses = poses or bool(FRAME_FILE.fullmatch(entry.name))
        elif ending in SIDE_SUFFIXES or (ending in HDF5_SUFFIXES and not holds_poses(Path(entry.path))):
            continue
        elif not entry.name.lower().startswith(("readme", "licen")):
            signal = "tables" if ending in TABLE_SUFFIXES else "arrays"
            found[signal if ending in SIGNAL_SUFFIXES else "unknown"].append((*parts, entry.name))
    if pictures or poses:
        found["frames" if pictures else "arrays"].append(parts)
