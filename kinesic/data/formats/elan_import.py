"""Makes recordings of ELAN files: one for each participant whose tiers are chosen."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from kinesic.data.formats import elan
from kinesic.data.formats.discovery import FileTree, linked_file
from kinesic.data.tiers import joined
from kinesic.data.types import UNLABELLED, Recording, Segment, Stream
from kinesic.data.video.probe import rate_and_length
from kinesic.errors import KinesicError, listing, raise_faults, unknown
from kinesic.guesses import report_guess

log = logging.getLogger(__name__)

PLACE = re.compile(r"(?P<person>[1-9]\d{0,3})|video(?P<video>[1-9]\d?)|(?P<crop>(\d?\.?\d+( +|$)){4})")
PLACES = "a number from the left, a crop such as 0 0 0.5 1, or a linked video such as video2"
SIDE = re.compile("left|right|l|r", re.IGNORECASE)
# Whom a tier is about: its participant, and the key of `person` that matches it.
TierOwner = tuple[str, str]
# A recording and the segments of each of its tiers. The tiers are {} if nothing is annotated.
TieredRow = tuple[Recording, dict[str, list[Segment]]]


def read(
    path: Path, *, tier: str | Sequence[str] = (), person: Mapping[str, object] | None = None
) -> list[Recording]:
    """Read an ELAN file or its tab-delimited export, or all under a folder.

    Args:
        tier: The tiers to read, each as `NAME`, or as `NAME=NEW` to rename it.
        person: Where people are, by participant, by tier or by a word of their tiers' names.
    """
    asked = [tier] if isinstance(tier, str) else tier
    places = {name: str(place) for name, place in (person or {}).items()}
    raise_faults(
        f"--person takes {PLACES}", [f"{k}={v}" for k, v in places.items() if not PLACE.fullmatch(v)]
    )
    rows, faults, known = list[TieredRow](), list[str](), dict[str, set[str]]()
    for file, id, root in _documents(path, faults):
        try:
            tiers = elan.tiers_of(root)
            for name, each in tiers.items():
                known.setdefault(name, set()).update(_keys(each))
            chosen = {name: new for name, new in _wanted(asked, tiers).items() if name in tiers}
            for name in _wanted(asked, tiers).keys() - tiers.keys():
                for alike in (each for each in tiers if each.casefold() == name.casefold()):
                    log.warning("%s has the tier %r, and not %r. Rename it in ELAN.", file, alike, name)
            rows += _rows(file, id, root, chosen if asked else None, places)
        except KinesicError as error:
            faults.append(str(error))
    absent = [name for name in _wanted(asked, known) if name not in known]
    if absent and known:
        raise unknown(f"tier in {path}:", absent[0], known)
    if known and (unmatched := sorted(places.keys() - set().union(*known.values()))):
        raise KinesicError(f"--person: {path} has no participant or tier named {listing(unmatched)}.")
    raise_faults(f"{path} cannot be imported", faults)
    if blank := [recording.id for recording, own in rows if not own]:
        log.warning("Unlabelled, as their tiers are absent or empty: %s.", listing(blank, limit=5))
    return list(_with_segments(rows, named=any(_wanted(asked, known).values())))


def _documents(path: Path, faults: list[str]) -> Iterator[tuple[Path, str, Element]]:
    """Yield each document with its file and id. A folder's exports count only if it has no ELAN file."""
    tree = None if path.is_file() else FileTree(path)
    found = (tree.matching(r"[^/]+\.eaf") or tree.matching(r"[^/]+\.(txt|tsv|csv)")) if tree else []
    for file in [file for file, _ in found] if tree else [path]:
        try:
            roots = {name: elan.with_media(file, name, root) for name, root in elan.documents(file).items()}
        except KinesicError as error:
            faults.append(str(error))
            continue
        own = file.relative_to(path.absolute()) if path.is_dir() else Path(file.name)
        for name, root in roots.items():
            id = own.with_name(re.split(r"[\\/]", name)[-1] or own.name).with_suffix("")
            if file.suffix.lower() != ".eaf" and not root.findall("HEADER/MEDIA_DESCRIPTOR"):
                # It links no video, so it goes with the one that is named like it.
                tree = tree or FileTree(file.parent)
                video = tree.video(id.as_posix(), id.name)
                SubElement(root[0], "MEDIA_DESCRIPTOR", MEDIA_URL=str(video or id.name))
            yield file, id.as_posix(), root


def _wanted(asked: Sequence[str], tiers: Mapping[str, object]) -> dict[str, str]:
    """Return each tier's new name, or "". A tier's own name may hold a comma or an equals sign."""
    parts = (
        part for text in asked for part in ([text] if text in tiers else map(str.strip, text.split(",")))
    )
    return dict((part, "") if part in tiers else part.partition("=")[::2] for part in parts)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name)


def _keys(tier: Element) -> list[str]:
    """Return the names that `person` may know a tier by."""
    return [tier.get("TIER_ID", ""), elan.participant(tier), *_words(tier.get("TIER_ID", ""))]


def _rows(
    file: Path, id: str, root: Element, chosen: dict[str, str] | None, places: Mapping[str, str]
) -> Iterator[TieredRow]:
    tiers = elan.tiers_of(root)
    chosen = elan.default_tiers(file, root) if chosen is None else chosen
    participants = {elan.participant(tiers[name]) for name in chosen or tiers} - {""}
    only = next(iter(participants)) if len(participants) == 1 else ""
    people: dict[TierOwner, list[str]] = defaultdict(list)
    for name in chosen:
        key = next((key for key in _keys(tiers[name]) if key in places), "")
        people[elan.participant(tiers[name]) or only, key].append(name)
    located = {who: _locate(file, root, who, places, people) for who in people or [("", "")]}
    if len(set(located.values())) < len(located):
        names = [key or name or people[name, key][0] for name, key in people]
        raise KinesicError(
            f"{file}: the tiers are about {listing(names)}, who share a video. Say where each is, as in "
            f'--person "{names[0]}=1" --person "{names[1]}=2". A place is {PLACES}'
        )
    for who, (number, stream) in located.items():
        own = people.get(who, [])
        others = {word for name in chosen if name not in own for word in _words(name)}
        names = [chosen[name] or _shared_name(name, who, others) for name in own]
        if len(set(names)) < len(names):
            raise KinesicError(f"{file}: {listing(own)} would share a name. Rename them: --tier NAME=NEW")
        video = elan.videos_of(root)[number]
        if found := linked_file(file.parent, *elan.links_of(video)):
            video = elan.with_start(video, Stream(found))
        read = {
            new: elan.segments_of(file, root, tiers[old], video) for old, new in zip(own, names, strict=True)
        }
        recording = Recording(
            f"{id}#{who[1] or who[0] or own[0]}" if len(located) > 1 else id,
            {"video": replace(stream, path=found)} if found else {},
            subject=who[0] or only or None,
            where=str(file),
            eaf=file.absolute() if file.suffix.lower() == ".eaf" else None,
            proposed=any(map(elan.holds_proposals, own)),
        )
        is_annotated = any(read.values()) or elan.is_ours(root)
        yield recording, elan.with_unseen_start(file, read, video) if is_annotated else {}


def _locate(
    file: Path, root: Element, who: TierOwner, places: Mapping[str, str], people: dict[TierOwner, list[str]]
) -> tuple[int, Stream]:
    """Return which of the linked videos shows someone, and a stream that says where in it."""
    (name, key), videos = who, elan.videos_of(root)
    sides = {"left": "1", "right": "2"} if {each.lower() for each, _ in people} == {"left", "right"} else {}
    if place := PLACE.fullmatch(places.get(key) or sides.get(name.lower(), "")):
        crop = tuple(map(float, place["crop"].split())) if place["crop"] else None
        if crop and not (crop[0] < crop[2] <= 1 and crop[1] < crop[3] <= 1):
            raise KinesicError(
                f"--person {key}: give left, top, right and bottom from 0 to 1, not {place[0]}"
            )
        if (number := int(place["video"] or 1)) > len(videos):
            raise KinesicError(f"{file} links no {place[0]}, which --person gives for {key}")
        return number - 1, Stream(Path(), crop=crop, person=place["person"])
    stems = [elan.stem_of(video) for video in videos]
    if name and (fits := _named(_words(name), stems)):
        return fits[0], Stream(Path())
    # A tier's name may point to a later video, as `Gloss B` does to b.mp4. But `left` is only a hand.
    words = (word for tier in people.get(who, ()) for word in _words(tier) if not SIDE.fullmatch(word))
    hint = next((word for word in words if min(_named([word], stems), default=0) > 0), "")
    several = len({*map(elan.participant, elan.tiers_of(root).values())} - {""}) > 1
    if len(videos) > 1 and (asked := (several and name) or hint):
        raise KinesicError(
            f"{file} links the videos {listing(stems)}, which may show different people. Say which shows "
            f'{asked}, as in --person "{asked}=video1". A place is {PLACES}'
        )
    if len(videos) > 1:
        report_guess(file, "of several linked videos, the first is taken. --person can choose another")
    return 0, Stream(Path())


def _named(words: Sequence[str], stems: Sequence[str]) -> list[int]:
    """Return the indices of the videos whose names hold all of `words`, or none if every name does."""
    fits = [at for at, stem in enumerate(stems) if {*map(str.lower, words)} <= {*_words(stem.lower())}]
    return fits if len(fits) < len(stems) else []


def _shared_name(name: str, who: TierOwner, others: set[str]) -> str:
    """Leave the person out of a tier's name, so that one head learns from `RH Ann` and `RH Bo`."""
    words, personal = _words(name), {*_words(who[0]), who[1]}
    kept = [word for word in words if word not in personal]
    if kept == words and others:
        kept = [word for word in words if word in others]
    return name if kept in (words, []) else " ".join(kept)


def _with_segments(rows: Sequence[TieredRow], *, named: bool) -> Iterator[Recording]:
    """Mark a tier that a file lacks as not annotated. If nobody has two tiers, their names are dropped."""
    names = {name for _, tiers in rows for name in tiers}
    several = named or any(len(tiers) > 1 for _, tiers in rows)
    for recording, tiers in rows:
        if tiers and several and (lacking := sorted(names - tiers.keys())):
            log.warning("%s lacks %s, which counts as not annotated there.", recording.id, listing(lacking))
            ends = (each.end for own in tiers.values() for each in own)
            end = max([rate_and_length(recording.first_stream.path)[1], 1.0, *ends])
            tiers = tiers | {name: [Segment(0, end, UNLABELLED)] for name in lacking}
        segments = joined({name if several else "": own for name, own in tiers.items()})
        yield replace(recording, segments=segments) if tiers else recording
