"""Writes ELAN files: new ones, and copies of the user's own with further tiers."""

import datetime
import heapq
import itertools
import mimetypes
import os
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, fromstring, indent, tostring

from kinesic.data.files import write_text
from kinesic.data.formats import elan
from kinesic.data.formats.discovery import linked_file
from kinesic.data.formats.elan import AUTHOR, CONFIDENCE, TIER, TIERED
from kinesic.data.types import BACKGROUND, UNLABELLED, Recording, Segment, Stream, by_tier
from kinesic.data.video.probe import player_lag
from kinesic.errors import KinesicError

PLAIN_TYPE = "default-lt"
ONE_TO_ONE = "Symbolic_Association"
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
EMPTY_DOCUMENT = f"""<ANNOTATION_DOCUMENT xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    AUTHOR="{AUTHOR}" DATE="" FORMAT="3.0" VERSION="3.0"
    xsi:noNamespaceSchemaLocation="http://www.mpi.nl/tools/elan/EAFv3.0.xsd">
  <HEADER MEDIA_FILE="" TIME_UNITS="milliseconds"/>
</ANNOTATION_DOCUMENT>"""
# The schema's order of a document's elements. Those that are never added here come after them.
ORDER = "LICENSE HEADER TIME_ORDER TIER LINGUISTIC_TYPE LOCALE LANGUAGE CONSTRAINT CONTROLLED_VOCABULARY"


class Document:
    """An ELAN document that tiers are added to. Its existing content keeps its ids, times and order."""

    def __init__(self, root: Element) -> None:
        self.root, self.header, self._order = root, _part(root, "HEADER"), _part(root, "TIME_ORDER")
        ids = (value for each in root.iter() for key, value in each.items() if key.endswith("_ID"))
        last = self.header.findtext("PROPERTY[@NAME='lastUsedAnnotationId']", "").strip()
        taken = [match for id in (*ids, f"a{last}") if (match := re.fullmatch(r"(a|ts)(\d{1,18})", id))]
        self._last = {
            kind: max((int(m[2]) for m in taken if m[1] == kind), default=0) for kind in ("a", "ts")
        }
        self._slots: list[tuple[int, Element]] = []

    def add_type(self, name: str, **attributes: str) -> None:
        _part(self.root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=name).attrib.update(attributes)

    def add_vocabulary(self, labels: Iterable[str]) -> str:
        """Add a controlled vocabulary and a type of tier that uses it, and return the name of both."""
        taken = {each.get("CV_ID") or each.get("LINGUISTIC_TYPE_ID") for each in self.root}
        name = _unused("kinesic-labels", "", taken)
        vocabulary = SubElement(self.root, "CONTROLLED_VOCABULARY", CV_ID=name)
        for number, label in enumerate(labels):
            if self.root.get("VERSION", "3.0") < "2.8":  # Vocabularies had no languages then.
                SubElement(vocabulary, "CV_ENTRY").text = label
            else:
                _part(self.root, "LANGUAGE", LANG_ID="und")
                _part(vocabulary, "DESCRIPTION", LANG_REF="und")
                entry = SubElement(vocabulary, "CV_ENTRY_ML", CVE_ID=f"{name}-{number}")
                SubElement(entry, "CVE_VALUE", LANG_REF="und").text = label
        self.add_type(name, TIME_ALIGNABLE="true", CONTROLLED_VOCABULARY_REF=name)
        return name

    def add_tier(
        self, name: str, kind: str, segments: Iterable[Segment], origin: int = 0, **more: str
    ) -> None:
        """Add a tier, with its confidences in a dependent one. `origin` is the video's TIME_ORIGIN."""
        tier = SubElement(self.root, "TIER", more, TIER_ID=name, LINGUISTIC_TYPE_REF=kind)
        child = Element("TIER", more, TIER_ID=f"{name} confidence", LINGUISTIC_TYPE_REF=CONFIDENCE)
        child.set("PARENT_REF", name)
        entries = (e for each in self.root if each.get("CV_ID") == kind for e in each.iter("CV_ENTRY_ML"))
        links = {each.findtext("CVE_VALUE"): {"CVE_REF": each.attrib["CVE_ID"]} for each in entries}
        for each in segments:
            start, end = (max(0, round(time * 1000) - origin) for time in (each.start, each.end))
            if start < end:
                slots = {"TIME_SLOT_REF1": self._slot(start), "TIME_SLOT_REF2": self._slot(end)}
                slots |= links.get(each.label, {})
                parent = {"ANNOTATION_REF": self._annotate(tier, "ALIGNABLE_ANNOTATION", each.label, slots)}
                if each.confidence is not None:
                    self._annotate(child, "REF_ANNOTATION", str(float(each.confidence)), parent)
        self.root.extend([child] if len(child) else [])

    def save(self, path: Path) -> None:
        root, ranks = self.root, {tag: rank for rank, tag in enumerate(ORDER.split())}
        self.add_type(CONFIDENCE, TIME_ALIGNABLE="false", CONSTRAINTS=ONE_TO_ONE)
        constraint = _part(root, "CONSTRAINT", STEREOTYPE=ONE_TO_ONE)
        constraint.attrib.setdefault("DESCRIPTION", "1-1 association with a parent annotation")
        # ELAN numbers new annotations from here.
        _part(self.header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(self._last["a"])
        # A slot with no time stays after the one before it.
        times = itertools.accumulate((int(slot.get("TIME_VALUE", 0)) for slot in self._order), max)
        slots = zip(times, self._order, strict=True), sorted(self._slots, key=lambda pair: pair[0])
        self._order[:] = [slot for _, slot in heapq.merge(*slots, key=lambda pair: pair[0])]
        root[:] = sorted(root, key=lambda each: ranks.get(each.tag, len(ranks)))
        indent(root)
        text = tostring(root, encoding="unicode").replace("\r", "&#13;")
        if bad := NOT_XML.search(text):
            fix = "Remove it from the name of the class, the tier or the subject."
            raise KinesicError(f"{path}: XML cannot hold the character {bad[0]!r}. {fix}")
        write_text(path, f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n')

    def _id(self, kind: str) -> str:
        self._last[kind] += 1
        return f"{kind}{self._last[kind]}"

    def _slot(self, time: int) -> str:
        id = self._id("ts")
        self._slots.append((time, Element("TIME_SLOT", TIME_SLOT_ID=id, TIME_VALUE=str(time))))
        return id

    def _annotate(self, tier: Element, tag: str, text: str, attributes: dict[str, str]) -> str:
        annotation = SubElement(SubElement(tier, "ANNOTATION"), tag, attributes, ANNOTATION_ID=self._id("a"))
        SubElement(annotation, "ANNOTATION_VALUE").text = text
        return annotation.attrib["ANNOTATION_ID"]


def _part(parent: Element, tag: str, **attributes: str) -> Element:
    """Return the child with these attributes, which is added if there is none."""
    found = [each for each in parent.findall(tag) if attributes.items() <= each.attrib.items()]
    return found[0] if found else SubElement(parent, tag, attributes)


def _unused(start: str, end: str, taken: Container[str | None]) -> str:
    """Join two parts of a name, with a number between them if that name is taken."""
    names = (f"{start}{f' {number}' * (number > 1)}{end}" for number in itertools.count(1))
    return next(name for name in names if name not in taken and f"{name} confidence" not in taken)


def write(path: Path, predictions: Mapping[str, Sequence[Segment]], media: Mapping[str, Stream]) -> None:
    """Write one recording's labels in the tiers that `read_eaf` prefers."""
    ((id, segments),) = predictions.items()
    tiers = {tier or TIER: own for tier, own in _gestures(segments).items()}
    write_eaf(path, tiers, media.get(id), kind=TIERED if any(each.tier for each in segments) else PLAIN_TYPE)


def _gestures(segments: Sequence[Segment]) -> dict[str, list[Segment]]:
    """Leave background out. A tier that has nothing else stays, empty."""
    tiers = by_tier(segments) or {"": []}
    return {tier: [each for each in own if each.label != BACKGROUND] for tier, own in tiers.items()}


def write_eaf(
    path: Path, tiers: Mapping[str, Sequence[Segment]], media: Stream | None, *, kind: str = PLAIN_TYPE
) -> None:
    """Write EAF 3.0. Times are rounded to milliseconds, and a segment that then has no length is left out."""
    document = Document(fromstring(EMPTY_DOCUMENT))
    document.root.set("DATE", datetime.datetime.now().astimezone().isoformat(timespec="seconds"))
    if media is not None:
        mime, target = mimetypes.guess_type(media.path.name)[0], media.path.resolve()
        url = _url(f"file:///{target.as_posix().lstrip('/')}")
        link = SubElement(document.header, "MEDIA_DESCRIPTOR", MEDIA_URL=url)
        link.set("MIME_TYPE", mime if mime in ("video/mp4", "video/mpeg", "video/quicktime") else "video/*")
        if relative := _relative(target, path):
            link.set("RELATIVE_MEDIA_URL", relative)
    document.add_type(kind, TIME_ALIGNABLE="true")
    for name, segments in tiers.items():
        document.add_tier(name, kind, segments, -round(1000 * player_lag(media)))
    document.save(path)


def write_copy(
    path: Path, source: Path, rows: Sequence[tuple[Recording, Sequence[Segment]]], classes: Iterable[str]
) -> None:
    """Copy an ELAN file, and add a tier for each tier of each of the recordings that it annotates."""
    document = Document(root := elan.parse(source))
    for link, key in itertools.product(document.header, ("MEDIA_URL", "LINK_URL")):
        found = linked_file(source.parent, *elan.links_of(link.attrib, key))
        if found and (relative := _relative(found.resolve(), path)):  # The copy may be in another folder.
            link.set(f"RELATIVE_{key}", relative)
    labels = {*classes, *(each.label for _, segments in rows for each in segments)}
    kind = document.add_vocabulary([*sorted(labels - {BACKGROUND, UNLABELLED}), BACKGROUND, UNLABELLED])
    named = {*map(elan.participant, elan.tiers_of(root).values())} - {""}
    subjects = Counter(row.subject for row, _ in rows)
    for row, segments in rows:
        person = row.subject or (next(iter(named)) if len(named) == 1 else "")
        whose = "" if len(rows) == 1 and len(named) < 2 else person if subjects[person] == 1 else row.id
        origin = elan.origin_of(source, elan.video_of(root, row.streams.values()))
        more = {"ANNOTATOR": AUTHOR} | ({"PARTICIPANT": person} if person else {})
        for tier, own in _gestures(segments).items():
            name = _unused(f"{tier or TIER} {whose}".strip() + f" ({AUTHOR}", ")", elan.tiers_of(root))
            document.add_tier(name, kind, own, origin, **more)
    try:
        document.save(path)
    except ValueError as error:
        raise KinesicError(f"{source} has an unusable time slot ({error}). Save it in ELAN.") from error


def _relative(target: Path, document: Path) -> str:
    """Return the URL of a file as seen from a document, or "" if they are on different drives."""
    if target.anchor != (folder := document.parent.resolve()).anchor:
        return ""
    relative = Path(os.path.relpath(target, folder)).as_posix()
    return _url(relative if relative.startswith("../") else f"./{relative}")


def _url(text: str) -> str:
    """Escape only what the schema refuses: ELAN itself writes spaces and accents as they are."""
    return re.sub(r"[%#\[\]]", lambda match: quote(match[0]), text)
