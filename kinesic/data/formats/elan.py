"""Reads ELAN annotation files (EAF 2.7 to 3.0). Times are whole milliseconds."""

import copy
import itertools
import logging
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

from kinesic.data.formats.discovery import MAX_BYTES, linked_file
from kinesic.data.formats.elan_text import read_export
from kinesic.data.formats.overlaps import underlaid, without_overlaps
from kinesic.data.kinds import refuse_other_kind
from kinesic.data.signals.reader import SIGNAL_SUFFIXES
from kinesic.data.tables.sheets import TABLE_SUFFIXES
from kinesic.data.tiers import joined
from kinesic.data.types import UNLABELLED, Recording, Segment, Stream
from kinesic.data.video.frames import VIDEO_SUFFIXES
from kinesic.data.video.probe import player_lag
from kinesic.errors import KinesicError, listing, unknown
from kinesic.guesses import report_guess

log = logging.getLogger(__name__)

TIER = "gestures"
AUTHOR = "kinesic"
CONFIDENCE = "kinesic-confidence"  # The type of the tiers that hold their parent's confidences.
TIERED = "kinesic-tier"  # The type of the tiers that stand for values of a `tier` column.
STARTS = "kinesic-starts"  # A key added to a linked video: the recording's second at which it starts.
SOUND = (".wav", ".mp3", ".m4a", ".flac", ".aif", ".aiff", ".ogg")

Spans = dict[str, tuple[float, float]]


def read_eaf(path: Path, *, tier: str | None = None, streams: Iterable[Stream] = ()) -> list[Segment]:
    """Return the annotations of `tier`, or of the `default_tiers`, in time order and without overlaps.

    Times are seconds of the linked video that is among `streams`, or else of the first. The file may
    also be a tab-delimited export.
    """
    streams = list(streams)
    root = _document_of(path, streams)
    tiers, video = tiers_of(root), video_of(root, streams)
    if tier and tier not in tiers:
        raise unknown(f"tier in {path}:", tier, tiers)
    unlinked = [] if any(_linked_video(root, each) for each in streams) else _videos(streams)
    if unlinked and len({origin_of(path, each) for each in videos_of(root)}) > 1:
        raise KinesicError(
            f"{path} links videos with different offsets, and {unlinked[0].path.name} is none of them. "
            f"Name it as one of {listing(map(stem_of, videos_of(root)))}, or link it in ELAN."
        )
    chosen = {tier: ""} if tier else default_tiers(path, root)
    read = {new: segments_of(path, root, tiers[old], video) for old, new in chosen.items()}
    segments = joined(with_unseen_start(path, read, video))
    (mended,) = without_overlaps([Recording(str(path), {}, segments=segments)])
    return list(mended.segments or ())


def documents(path: Path) -> dict[str, Element]:
    """Return an ELAN file's document under an empty name, or those of an export. Other files have none."""
    if path.suffix.lower() == ".eaf":
        return {"": parse(path)}
    if path.suffix.lower() not in TABLE_SUFFIXES:
        refuse_other_kind(path, "an ELAN file or a table")
    return read_export(path)


def _document_of(path: Path, streams: list[Stream]) -> Element:
    """Return the only document, or the one that links one of `streams` or is named like it."""
    found, stems = documents(path), {each.path.stem.lower() for each in streams}
    names = {name: Path(name.replace("\\", "/")).stem for name in found}
    fits = [name for name in found if names[name].lower() in stems]
    fits = fits or [
        name for name in found if len(found) == 1 or any(_linked_video(found[name], each) for each in streams)
    ]
    if len(fits) != 1:
        raise KinesicError(
            f"{path} holds the annotations of {listing(names.values())}, and the name of "
            f"{listing(sorted(stems)) or 'no video'} does not tell which to use. Export each file alone."
        )
    return with_media(path, fits[0], found[fits[0]])


def with_media(path: Path, name: str, root: Element) -> Element:
    """If an exported document links no media, take the links from its ELAN file, where that is found."""
    if path.suffix.lower() == ".eaf":
        return root
    if not root.findall("HEADER/*"):
        source = linked_file(path.parent, name or path.with_suffix(".eaf").name)
        own = parse(source).findall("HEADER") if source and source.suffix.lower() == ".eaf" else []
        root = copy.copy(root)  # The export's own is cached.
        root[:1] = own or [Element("HEADER")]
    if any(origin_of(path, master.attrib) for master in root[0][:1]):
        report_guess(path, "the times are taken to lack the master media's offset, as they do by default")
    return root


def parse(path: Path) -> Element:
    """Return a file's root element."""
    from defusedxml import DefusedXmlException, ElementTree

    try:
        if path.stat().st_size > MAX_BYTES:
            raise KinesicError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB for an ELAN file.")
        root = ElementTree.fromstring(path.read_bytes())
    except DefusedXmlException as error:
        raise KinesicError(f"{path} declares XML entities, which are not read. Save it in ELAN.") from error
    except (OSError, ParseError, LookupError, ValueError) as error:
        raise KinesicError(f"{path} cannot be read as an ELAN file: {error}.") from error
    if root.tag != "ANNOTATION_DOCUMENT":
        raise KinesicError(f"{path} is XML, but not an ELAN annotation document.")
    if any(header.get("TIME_UNITS", "milliseconds") != "milliseconds" for header in root.iter("HEADER")):
        raise KinesicError(f"{path} counts time in frames. Open and save it in ELAN to get milliseconds.")
    return root


def is_ours(root: Element) -> bool:
    """Tell whether kinesic made a document. An empty tier then means no gestures, not unannotated."""
    return root.get("AUTHOR") == AUTHOR


def videos_of(root: Element) -> list[dict[str, str]]:
    """Return the attributes of each linked file that is not sound: at least one, which may be empty."""
    linked = (media.attrib for media in root.findall("HEADER/MEDIA_DESCRIPTOR"))
    pictures = (media for media in linked if not media.get("MIME_TYPE", "").startswith("audio"))
    return [media for media in pictures if not media.get("MEDIA_URL", "").lower().endswith(SOUND)] or [{}]


def video_of(root: Element, streams: Iterable[Stream]) -> dict[str, str]:
    """Return the linked video that matches the earliest of `streams`, or else the first linked one."""
    streams = list(streams)
    for stream in (*_videos(streams), *streams):  # A signal is often named like its video.
        if video := _linked_video(root, stream):
            return with_start(video, stream)
    if is_ours(root) and videos_of(root) == [{}]:  # It was written in the recording's seconds.
        return {}
    return with_start(videos_of(root)[0], next(iter(_videos(streams)), Stream(Path())))


def with_start(video: dict[str, str], stream: Stream) -> dict[str, str]:
    """Add to a linked video when it starts in the recording, given its stream there."""
    is_signal = stream.path.suffix.lower() in SIGNAL_SUFFIXES  # Its offset says nothing of the video's.
    return video if is_signal else video | {STARTS: str(-player_lag(stream))}


def _videos(streams: Iterable[Stream]) -> list[Stream]:
    return [each for each in streams if each.path.suffix.lower() in VIDEO_SUFFIXES]


def _linked_video(root: Element, stream: Stream) -> dict[str, str]:
    """Return the linked video that matches a stream, or {}.

    Names are compared without their suffixes. If several match, the one whose folders match best wins.
    """
    parts = [each.lower() for each in (stream.path.stem, *reversed(stream.path.parent.parts))]

    def shared_parts(link: str) -> int:
        path = Path(link.replace("\\", "/").lower())
        same = map(operator.eq, parts, (path.stem, *reversed(path.parent.parts)))
        return sum(itertools.takewhile(bool, same))

    scored = [(video, shared_parts(link)) for video in videos_of(root) for link in links_of(video)]
    video, count = max(scored, key=lambda pair: pair[1], default=({}, 0))
    return video if count else {}


def offsets_of(path: Path, streams: Mapping[str, Stream]) -> dict[str, float]:
    """Return when the streams that have no offset start, if ELAN has synchronised them with another."""
    root = _document_of(path, [*streams.values()])
    zero = origin_of(path, first := video_of(root, streams.values()))
    lags = {
        name: (zero - origin_of(path, with_start(link, each))) / 1000
        for name, each in streams.items()
        if each.offset is None and (link := _linked_video(root, each)) and links_of(link) != links_of(first)
    }
    return {name: lag for name, lag in lags.items() if lag}


def stem_of(video: Mapping[str, str]) -> str:
    """Return a linked video's name without its suffix."""
    return Path(["", *links_of(video)][-1].replace("\\", "/")).stem


def links_of(linked: Mapping[str, str], key: str = "MEDIA_URL") -> list[str]:
    """Return the paths that a linked file may have."""
    urls = filter(None, (linked.get(f"RELATIVE_{key}"), linked.get(key)))
    links = [re.sub(r"^file:(//(?=/))?(/(?=\w:))?", "", url) for url in urls]
    return [*links, *map(unquote, links)]


def origin_of(path: Path, video: Mapping[str, str]) -> int:
    """Return how many milliseconds into a linked video ELAN's time 0 is."""
    try:
        return int(video.get("TIME_ORIGIN", 0)) + round(1000 * float(video.get(STARTS, 0)))
    except ValueError as error:
        raise KinesicError(f"{path}: a video's offset is not a number ({error}). Set it in ELAN.") from error


def tiers_of(root: Element) -> dict[str, Element]:
    """Return the tiers by name."""
    return {tier.get("TIER_ID", ""): tier for tier in root.findall("TIER")}


def participant(tier: Element) -> str:
    """Return whom a tier is about, or an empty string."""
    return tier.get("PARTICIPANT", "").strip()


def default_tiers(path: Path, root: Element) -> dict[str, str]:
    """Return the tiers to read if none is named, each with its value in the `tier` column.

    Those are the ones that kinesic wrote from that column, the only annotated one, or `gestures`.
    Proposals in a copy of the user's file are never among them, as nobody may have checked them.
    """
    tiers = tiers_of(root)
    if ours := {name: name for name, tier in tiers.items() if tier.get("LINGUISTIC_TYPE_REF") == TIERED}:
        return ours
    annotated = [name for name, tier in tiers.items() if _annotations(tier) and not _holds_confidences(tier)]
    if proposals := list(filter(holds_proposals, annotated)):
        report_guess(path, "the tiers of proposals are left out. `import elan --tier NAME` can choose one")
        annotated = [name for name in annotated if name not in proposals]
    if TIER in tiers and (is_ours(root) or len(annotated) > 1):
        return {TIER: ""}
    if len(annotated) > 1:
        raise KinesicError(
            f"{path} has several annotated tiers: {listing(annotated)}. Rename the one to use to {TIER!r} in "
            "ELAN, or choose any with `kinesic import elan FOLDER --tier NAME --tier NAME -o MANIFEST`."
        )
    return dict.fromkeys(annotated, "")


def holds_proposals(tier: str) -> bool:
    """Tell from its name whether kinesic added a tier to a copy of the user's file."""
    return bool(re.search(rf"\({AUTHOR}( \d+)?\)$", tier))


def segments_of(path: Path, root: Element, tier: Element, video: Mapping[str, str]) -> list[Segment]:
    """Return a tier's annotations in time order, in seconds of one of the linked videos."""
    notes = (note for each in root.findall("TIER") if _holds_confidences(each) for note in _annotations(each))
    numbers = (note for note in notes if re.fullmatch(r"\d+(\.\d+)?(e-\d+)?", _text(note)))
    confidences = {note.get("ANNOTATION_REF"): float(_text(note)) for note in numbers}
    segments, origin = [], origin_of(path, video)
    try:
        spans = _spans(root, tier)
        for annotation in _annotations(tier):
            id = annotation.attrib["ANNOTATION_ID"]
            start, end = ((time + origin) / 1000 for time in spans[id])
            segments.append(Segment(start, end, _text(annotation) or UNLABELLED, confidences.get(id)))
    except (KeyError, ValueError, OverflowError) as error:
        fault = f"tier {tier.get('TIER_ID')!r} has an annotation with no usable time ({error})"
        raise KinesicError(f"{path}: {fault}. Align it in ELAN.") from error
    if empty := sum(not _text(annotation) for annotation in _annotations(tier)):
        log.warning("%s: %d empty annotations count as time that nobody annotated.", path, empty)
    return sorted(segments, key=lambda segment: (segment.start, segment.end))


def with_unseen_start(
    path: Path, tiers: dict[str, list[Segment]], video: Mapping[str, str]
) -> dict[str, list[Segment]]:
    """Mark what a video shows before ELAN's time 0 as `?`, since the annotator never saw it.

    If time 0 is before the video starts, the annotations there are cut off. Empty tiers alone stay empty.
    """
    unseen = [Segment(0, origin_of(path, video) / 1000, UNLABELLED)] if any(tiers.values()) else []
    return {
        name: underlaid((replace(each, start=max(each.start, 0)) for each in own if each.end > 0), unseen)
        for name, own in tiers.items()
    }


def _holds_confidences(tier: Element) -> bool:
    return tier.get("LINGUISTIC_TYPE_REF") == CONFIDENCE


def _annotations(tier: Element) -> list[Element]:
    return tier.findall("ANNOTATION/*")


def _text(annotation: Element) -> str:
    return annotation.findtext("ANNOTATION_VALUE", "").strip()


def _spans(root: Element, tier: Element) -> Spans:
    """Return the milliseconds of each annotation of a tier and of its ancestors, by annotation id."""
    tiers, lineage = tiers_of(root), [tier]
    while (parent := lineage[-1].get("PARENT_REF")) is not None and tiers[parent] not in lineage:
        lineage.append(tiers[parent])
    slots = root.findall("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    times: dict[str, float] = {slot.attrib["TIME_SLOT_ID"]: int(slot.attrib["TIME_VALUE"]) for slot in slots}
    spans: Spans = {}
    for each in reversed(lineage):
        _place_aligned(each, times, spans)
        _place_referring(each, spans)
    return spans


def _place_aligned(tier: Element, times: dict[str, float], spans: Spans) -> None:
    """Space each chain of unaligned slots evenly between its aligned ends, as ELAN draws them."""
    slots = {
        each.attrib["ANNOTATION_ID"]: (each.attrib["TIME_SLOT_REF1"], each.attrib["TIME_SLOT_REF2"])
        for each in tier.iter("ALIGNABLE_ANNOTATION")
    }
    following = dict(slots.values())
    for first, second in slots.values():
        if first in times:
            chain = [first, second]
            while chain[-1] not in times:
                chain.append(following.pop(chain[-1]))
            times.update(zip(chain, _evenly(times[first], times[chain[-1]], len(chain) - 1), strict=True))
    spans.update({id: (times[first], times[second]) for id, (first, second) in slots.items()})


def _place_referring(tier: Element, spans: Spans) -> None:
    """Share each parent's time evenly among the annotations that refer to it, in their linked order."""
    children: dict[str, dict[str | None, str]] = defaultdict(dict)
    for each in tier.iter("REF_ANNOTATION"):
        parent, previous = each.attrib["ANNOTATION_REF"], each.get("PREVIOUS_ANNOTATION")
        children[parent][previous] = each.attrib["ANNOTATION_ID"]
    for parent, after in children.items():
        id = None
        for span in itertools.pairwise(_evenly(*spans[parent], len(after))):
            id = after[id]
            spans[id] = span


def _evenly(start: float, end: float, parts: int) -> list[float]:
    return [*(start + (end - start) * part / parts for part in range(parts)), end]
