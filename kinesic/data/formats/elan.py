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
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, indent, tostring

from kinesic.data.files import write_text
from kinesic.data.formats.discovery import MAX_BYTES, FileTree, linked_file, streams
from kinesic.data.types import UNLABELLED, Recording, Segment
from kinesic.errors import KinesicError, listing, raise_faults, unknown

log = logging.getLogger(__name__)

TIER = "gestures"
AUTHOR = "kinesic"
CONFIDENCE = "kinesic-confidence"  # The type of the tiers that hold their parent's confidences.
ONE_TO_ONE = "Symbolic_Association"
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Tiers go between the time order and the linguistic types.
EMPTY_DOCUMENT = f"""<ANNOTATION_DOCUMENT xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    AUTHOR="{AUTHOR}" DATE="" FORMAT="3.0" VERSION="3.0"
    xsi:noNamespaceSchemaLocation="http://www.mpi.nl/tools/elan/EAFv3.0.xsd">
  <HEADER MEDIA_FILE="" TIME_UNITS="milliseconds"/>
  <TIME_ORDER/>
  <LINGUISTIC_TYPE LINGUISTIC_TYPE_ID="default-lt" TIME_ALIGNABLE="true"/>
  <LINGUISTIC_TYPE LINGUISTIC_TYPE_ID="{CONFIDENCE}" TIME_ALIGNABLE="false" CONSTRAINTS="{ONE_TO_ONE}"/>
  <CONSTRAINT STEREOTYPE="{ONE_TO_ONE}" DESCRIPTION="1-1 association with a parent annotation"/>
</ANNOTATION_DOCUMENT>"""

Spans = dict[str, tuple[float, float]]


def read_eaf(path: Path, *, tier: str | None = None) -> list[Segment]:
    """Return one tier's annotations in time order, in seconds of the first linked video.

    Without `tier`, that is the only annotated tier, or else the one named `gestures`.
    """
    root = _parse(path)
    return _segments(path, root, _choose_tier(path, root, tier))


def read(path: Path, *, tier: str | None = None) -> list[Recording]:
    """Read an ELAN file, or all under a folder, each with its first linked video and its participant."""
    files = [path] if path.is_file() else [file for file, _ in FileTree(path).matching(r"[^/]+\.eaf")]
    recordings, faults = [], []
    for file in files:
        id = file.stem if path.is_file() else file.relative_to(path.absolute()).with_suffix("").as_posix()
        try:
            root = _parse(file)
            chosen = _choose_tier(file, root, tier)
            segments = tuple(_segments(file, root, chosen))
        except KinesicError as error:
            faults.append(str(error))
            continue
        urls = [_video(root).get(key, "") for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")]
        links = [re.sub(r"^file:(//(?=/))?(/(?=\w:))?", "", url) for url in urls]
        video = linked_file(file.parent, *links, *map(unquote, links))
        subject = chosen.get("PARTICIPANT", "").strip() or None
        recordings.append(Recording(id, streams(video=video), segments=segments, subject=subject))
    raise_faults(f"{path} cannot be imported", faults)
    return recordings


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
    if any(header.get("TIME_UNITS", "milliseconds") != "milliseconds" for header in root.iter("HEADER")):
        raise KinesicError(f"{path} counts time in frames. Open and save it in ELAN to get milliseconds.")
    return root


def _video(root: Element) -> dict[str, str]:
    """Return the attributes of the first linked file that is not sound, if there is one."""
    linked = (media.attrib for media in root.findall("HEADER/MEDIA_DESCRIPTOR"))
    return next((media for media in linked if not media.get("MIME_TYPE", "").startswith("audio")), {})


def _tiers(root: Element) -> dict[str, Element]:
    return {tier.get("TIER_ID", ""): tier for tier in root.findall("TIER")}


def _choose_tier(path: Path, root: Element, name: str | None) -> Element:
    """Return the named tier or the default one, which is an empty element if nothing is annotated."""
    tiers = _tiers(root)
    if name:
        if name not in tiers:
            raise unknown(f"tier in {path}:", name, tiers)
        return tiers[name]
    annotated = [name for name, tier in tiers.items() if _annotations(tier) and not _holds_confidences(tier)]
    # In a file that kinesic wrote, an empty `gestures` means no gestures; other tiers are remarks.
    if TIER in tiers and (root.get("AUTHOR") == AUTHOR or len(annotated) > 1):
        return tiers[TIER]
    if len(annotated) > 1:
        raise KinesicError(
            f"{path} has several annotated tiers: {listing(annotated)}. Rename the one to use to "
            f"{TIER!r} in ELAN, or choose it with `kinesic import elan FOLDER --tier NAME -o MANIFEST`."
        )
    return tiers[annotated[0]] if annotated else Element("TIER")


def _segments(path: Path, root: Element, tier: Element) -> list[Segment]:
    notes = (note for each in root.findall("TIER") if _holds_confidences(each) for note in _annotations(each))
    numbers = (note for note in notes if re.fullmatch(r"\d+(\.\d+)?(e-\d+)?", _text(note)))
    confidences = {note.get("ANNOTATION_REF"): float(_text(note)) for note in numbers}
    segments = []
    try:
        origin = int(_video(root).get("TIME_ORIGIN", 0))  # ELAN's time 0 is this far into the video.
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


def _holds_confidences(tier: Element) -> bool:
    return tier.get("LINGUISTIC_TYPE_REF") == CONFIDENCE


def _annotations(tier: Element) -> list[Element]:
    return tier.findall("ANNOTATION/*")


def _text(annotation: Element) -> str:
    return annotation.findtext("ANNOTATION_VALUE", "").strip()


def _spans(root: Element, tier: Element) -> Spans:
    """Return the milliseconds of each annotation of a tier and of its ancestors, by annotation id."""
    tiers, lineage = _tiers(root), [tier]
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


def write(path: Path, predictions: Mapping[str, Sequence[Segment]], media: Mapping[str, Path]) -> None:
    """Write one recording's labels in the tier that `read_eaf` prefers."""
    (id,) = predictions
    write_eaf(path, {TIER: predictions[id]}, media.get(id))


def write_eaf(path: Path, tiers: Mapping[str, Sequence[Segment]], media: Path | None) -> None:
    """Write EAF 3.0, with each tier's confidences in a dependent tier.

    Times are rounded to milliseconds, and a segment that then has no length is left out.
    """
    root = fromstring(EMPTY_DOCUMENT)
    root.set("DATE", datetime.datetime.now().astimezone().isoformat(timespec="seconds"))
    header, order, *types = root
    if media is not None:
        _link(header, media, path.parent.resolve())
    slots: dict[str, int] = {}
    ids: list[str] = []

    def annotate(tier: Element, tag: str, text: str, **attributes: str) -> None:
        ids.append(f"a{len(ids) + 1}")
        annotation = SubElement(SubElement(tier, "ANNOTATION"), tag, attributes, ANNOTATION_ID=ids[-1])
        SubElement(annotation, "ANNOTATION_VALUE").text = text

    written = []
    for name, segments in tiers.items():
        tier = Element("TIER", TIER_ID=name, LINGUISTIC_TYPE_REF="default-lt")
        child = Element("TIER", TIER_ID=f"{name} confidence", LINGUISTIC_TYPE_REF=CONFIDENCE, PARENT_REF=name)
        for each in segments:
            start, end = round(each.start * 1000), round(each.end * 1000)
            if start < end:
                first, last = f"ts{len(slots) + 1}", f"ts{len(slots) + 2}"
                slots |= {first: start, last: end}
                annotate(tier, "ALIGNABLE_ANNOTATION", each.label, TIME_SLOT_REF1=first, TIME_SLOT_REF2=last)
                if each.confidence is not None:
                    annotate(child, "REF_ANNOTATION", str(float(each.confidence)), ANNOTATION_REF=ids[-1])
        written += [tier, child] if len(child) else [tier]
    for slot in sorted(slots, key=slots.__getitem__):
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(slots[slot]))
    # ELAN numbers new annotations from here.
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(ids))
    root[:] = [header, order, *written, *types]
    indent(root)
    text = tostring(root, encoding="unicode").replace("\r", "&#13;")
    if bad := NOT_XML.search(text):
        raise KinesicError(
            f"{path}: XML cannot hold the character {bad[0]!r}. Remove it from the class name."
        )
    write_text(path, f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n')


def _link(header: Element, media: Path, folder: Path) -> None:
    kind, target = mimetypes.guess_type(media.name)[0], media.resolve()
    link = SubElement(header, "MEDIA_DESCRIPTOR", MEDIA_URL=_url(f"file:///{target.as_posix().lstrip('/')}"))
    link.set("MIME_TYPE", kind if kind in ("video/mp4", "video/mpeg", "video/quicktime") else "video/*")
    if target.anchor == folder.anchor:
        relative = Path(os.path.relpath(target, folder)).as_posix()
        link.set("RELATIVE_MEDIA_URL", _url(relative if relative.startswith("../") else f"./{relative}"))


def _url(text: str) -> str:
    """Escape only what the schema refuses: ELAN itself writes spaces and accents as they are."""
    return re.sub(r"[%#\[\]]", lambda match: quote(match[0]), text)
