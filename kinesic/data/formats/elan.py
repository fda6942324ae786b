"""ELAN annotation files (EAF 2.7 to 3.0). Times are whole milliseconds."""

import datetime
import itertools
import logging
import mimetypes
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

from kinesic.data.files import write_text
from kinesic.data.formats.discovery import MAX_BYTES, FileTree, linked_file, streams
from kinesic.data.types import UNLABELLED, Recording, Segment
from kinesic.errors import KinesicError, listing, raise_faults, unknown

log = logging.getLogger(__name__)

TIER = "gestures"
AUTHOR = "kinesic"
CONFIDENCE = "kinesic-confidence"  # The type of the tiers that hold their parent's confidences.
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

Spans = dict[str, tuple[float, float]]


def read_eaf(path: Path, *, tier: str | None = None) -> list[Segment]:
    """Return one tier's annotations in time order, in seconds of the first linked video.

    Without `tier`, that is the only annotated tier, or else the one named `gestures`.
    """
    return _segments(path, _parse(path), tier)


def read(path: Path, *, tier: str | None = None) -> list[Recording]:
    """Read an ELAN file, or all under a folder, each with its first linked video and its participant."""
    files = [path] if path.is_file() else [file for file, _ in FileTree(path).matching(r"[^/]+\.eaf")]
    recordings, faults = [], []
    for file in files:
        id = file.stem if path.is_file() else file.relative_to(path.absolute()).with_suffix("").as_posix()
        try:
            root = _parse(file)
            segments = tuple(_segments(file, root, tier))
        except KinesicError as error:
            faults.append(str(error))
            continue
        urls = [
            media.get(key, "") for media in _media(root)[:1] for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
        ]
        links = [re.sub(r"^file:(//(?=/))?(/(?=\w:))?", "", url) for url in urls]
        video = linked_file(file.parent, *links, *map(unquote, links))
        chosen = _tiers(root).get(tier or _default_tier(file, root) or "")
        subject = None if chosen is None else chosen.get("PARTICIPANT", "").strip() or None
        recordings.append(Recording(id, streams(video=video), segments=segments, subject=subject))
    raise_faults(f"{path} cannot be imported", faults)
    return recordings


def write(path: Path, segments: Sequence[Segment], media: Path | None) -> None:
    """Write one recording's labels in the tier that `read_eaf` prefers."""
    write_eaf(path, {TIER: segments}, media)


def _tiers(root: Element) -> dict[str, Element]:
    return {tier.get("TIER_ID", ""): tier for tier in root.findall("TIER")}


def _parse(path: Path) -> Element:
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
    return root


def _media(root: Element) -> list[Element]:
    """Return the linked files that are not sound, the master first."""
    linked = root.findall("HEADER/MEDIA_DESCRIPTOR")
    return [media for media in linked if not media.get("MIME_TYPE", "").startswith("audio")]


def _segments(path: Path, root: Element, name: str | None) -> list[Segment]:
    if any(header.get("TIME_UNITS", "milliseconds") != "milliseconds" for header in root.iter("HEADER")):
        raise KinesicError(f"{path} counts time in frames. Open and save it in ELAN to get milliseconds.")
    tiers, name = _tiers(root), name or _default_tier(path, root)
    if name is None:
        return []
    if name not in tiers:
        raise unknown(f"tier in {path}:", name, tiers)
    try:
        # ELAN's time 0 is this far into the video.
        origin = next((int(media.get("TIME_ORIGIN", 0)) for media in _media(root)), 0)
        spans = _spans(root, tiers, name)
        confidences = {
            note.get("ANNOTATION_REF"): float(_text(note))
            for child in tiers.values()
            if child.get("LINGUISTIC_TYPE_REF") == CONFIDENCE
            for note in _annotations(child)
            if re.fullmatch(r"\d+(\.\d+)?(e-\d+)?", _text(note))
        }
        segments = []
        for annotation in _annotations(tiers[name]):
            id = annotation.attrib["ANNOTATION_ID"]
            start, end = ((time + origin) / 1000 for time in spans[id])
            segments.append(Segment(start, end, _text(annotation) or UNLABELLED, confidences.get(id)))
    except (KeyError, ValueError, OverflowError) as error:
        raise KinesicError(
            f"{path}: tier {name!r} has an annotation with no usable time ({error}). Align it in ELAN."
        ) from error
    if empty := sum(not _text(annotation) for annotation in _annotations(tiers[name])):
        log.warning("%s: %d empty annotations count as time that nobody annotated.", path, empty)
    return sorted(segments, key=lambda segment: (segment.start, segment.end))


def _default_tier(path: Path, root: Element) -> str | None:
    tiers = _tiers(root)
    annotated = [
        name
        for name, tier in tiers.items()
        if _annotations(tier) and tier.get("LINGUISTIC_TYPE_REF") != CONFIDENCE
    ]
    # In a file that kinesic wrote, an empty `gestures` means no gestures; other tiers are remarks.
    if TIER in tiers and (root.get("AUTHOR") == AUTHOR or len(annotated) > 1):
        return TIER
    if len(annotated) > 1:
        raise KinesicError(
            f"{path} has several annotated tiers: {listing(annotated)}. Rename the one to use to "
            f"{TIER!r} in ELAN, or choose it with `kinesic import elan FOLDER --tier NAME -o MANIFEST`."
        )
    return annotated[0] if annotated else None


def _annotations(tier: Element) -> list[Element]:
    return tier.findall("ANNOTATION/*")


def _text(annotation: Element) -> str:
    return annotation.findtext("ANNOTATION_VALUE", "").strip()


def _spans(root: Element, tiers: Mapping[str, Element], name: str) -> Spans:
    """Return the milliseconds of each annotation of a tier and of its ancestors, by annotation id."""
    lineage = {name: tiers[name]}
    while (name := tiers[name].get("PARENT_REF", name)) not in lineage:
        lineage[name] = tiers[name]
    times: dict[str, float] = {
        slot.attrib["TIME_SLOT_ID"]: int(slot.attrib["TIME_VALUE"])
        for slot in root.findall("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    }
    spans: Spans = {}
    for tier in reversed(lineage.values()):
        _place_aligned(tier, times, spans)
        _place_referring(tier, spans)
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
        children[each.attrib["ANNOTATION_REF"]][each.get("PREVIOUS_ANNOTATION")] = each.attrib[
            "ANNOTATION_ID"
        ]
    for parent, after in children.items():
        id = None
        for span in itertools.pairwise(_evenly(*spans[parent], len(after))):
            id = after[id]
            spans[id] = span


def _evenly(start: float, end: float, parts: int) -> list[float]:
    return [*(start + (end - start) * part / parts for part in range(parts)), end]


def write_eaf(path: Path, tiers: Mapping[str, Sequence[Segment]], media: Path | None) -> None:
    """Write EAF 3.0, with each tier's confidences in a dependent tier.

    Times are rounded to milliseconds, and a segment that then has no length is left out.
    """
    root = Element(
        "ANNOTATION_DOCUMENT",
        {
            "AUTHOR": AUTHOR,
            "DATE": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            "FORMAT": "3.0",
            "VERSION": "3.0",
            "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
            "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
        },
    )
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if media is not None:
        _link(header, media, path.parent)
    order = SubElement(root, "TIME_ORDER")
    slots: list[tuple[int, str]] = []
    ids = (f"a{number}" for number in itertools.count(1))

    def annotate(tier: Element, tag: str, text: str, **attributes: str) -> str:
        annotation = SubElement(SubElement(tier, "ANNOTATION"), tag, attributes, ANNOTATION_ID=next(ids))
        SubElement(annotation, "ANNOTATION_VALUE").text = text
        return annotation.attrib["ANNOTATION_ID"]

    for name, segments in tiers.items():
        tier = SubElement(root, "TIER", TIER_ID=name, LINGUISTIC_TYPE_REF="default-lt")
        child = Element("TIER", TIER_ID=f"{name} confidence", LINGUISTIC_TYPE_REF=CONFIDENCE, PARENT_REF=name)
        for segment in segments:
            start, end = round(segment.start * 1000), round(segment.end * 1000)
            if start < end:
                first, second = f"ts{len(slots) + 1}", f"ts{len(slots) + 2}"
                slots += [(start, first), (end, second)]
                id = annotate(
                    tier, "ALIGNABLE_ANNOTATION", segment.label, TIME_SLOT_REF1=first, TIME_SLOT_REF2=second
                )
                if segment.confidence is not None:
                    annotate(child, "REF_ANNOTATION", str(float(segment.confidence)), ANNOTATION_REF=id)
        root.extend([child] if len(child) else [])
    for time, slot in sorted(slots, key=lambda slot: slot[0]):
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(time))
    # ELAN numbers new annotations from here.
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(int(next(ids)[1:]) - 1)
    SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID="default-lt", TIME_ALIGNABLE="true")
    rule = "Symbolic_Association"
    SubElement(
        root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=CONFIDENCE, TIME_ALIGNABLE="false", CONSTRAINTS=rule
    )
    SubElement(root, "CONSTRAINT", STEREOTYPE=rule, DESCRIPTION="1-1 association with a parent annotation")
    indent(root)
    text = tostring(root, encoding="unicode").replace("\r", "&#13;")
    if bad := NOT_XML.search(text):
        raise KinesicError(
            f"{path}: XML cannot hold the character {bad[0]!r}. Remove it from the class name."
        )
    write_text(path, f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n')


def _link(header: Element, media: Path, folder: Path) -> None:
    kind = mimetypes.guess_type(media.name)[0]
    link = SubElement(
        header, "MEDIA_DESCRIPTOR", MEDIA_URL=_url(f"file:///{media.resolve().as_posix().lstrip('/')}")
    )
    link.set("MIME_TYPE", kind if kind in ("video/mp4", "video/mpeg", "video/quicktime") else "video/*")
    if media.resolve().anchor == folder.resolve().anchor:
        relative = Path(os.path.relpath(media.resolve(), folder.resolve())).as_posix()
        link.set("RELATIVE_MEDIA_URL", _url(relative if relative.startswith("../") else f"./{relative}"))


def _url(text: str) -> str:
    """Escape only what the schema refuses: ELAN itself writes spaces and accents as they are."""
    return re.sub(r"[%#\[\]]", lambda match: quote(match[0]), text)
