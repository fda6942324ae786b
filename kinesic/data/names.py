"""Checks the names that users give to classes, subjects and splits, and makes file names from ids."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Mapping

from kinesic.data.types import SplitName

MAX_CLASSES = 20_000
MAX_TIERS = 100
SPLITS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# No ELAN file can hold these, and no terminal shows them. Tabs and line breaks do no harm.
CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com[0-9]|lpt[0-9]")


def suffix(name: str) -> str:
    """Return a file name's suffix in lower case, faster than `Path` does."""
    return name[name.rfind(".") :].lower()


def safe_name(id: str) -> str:
    """Return a file name, without a suffix, that no other id gets, even where file names ignore case.

    A plain lower-case id stays as it is. Any other keeps its letters and gains a digest.
    """
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", id) and not WINDOWS_DEVICE.fullmatch(id):
        return id
    letters = re.sub(r"[^\w-]+", "_", id)[-48:].strip("_-")
    letters = os.fsdecode(letters.encode())  # The same bytes on disk whatever the locale.
    return f"{letters or 'id'}~{hashlib.sha256(id.encode(errors='surrogatepass')).hexdigest()[:12]}"


def folded(name: str) -> str:
    """Return a name without its case, its spaces or the differences between its Unicode forms."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def subject_key(name: str) -> str:
    """Return what the spellings of one subject share. Spreadsheets drop the 0 of `01`, and add `.0`."""
    return re.sub(r"(?<![\d.])0+(?=\d)|(?<=\d)[.,]0+$", "", folded(name))


def _spelling_faults(
    what: str, places: Mapping[str, str], key: Callable[[str], str], differences: str
) -> list[str]:
    first: dict[str, str] = {}
    faults = []
    for name, place in places.items():
        if control := CONTROL.search(name):
            faults.append(f"{place}: {what} {name!r} holds the control character {control[0]!r}. Remove it")
        elif (other := first.setdefault(key(name), name)) != name:
            clash = f"{what} {name!r} differs only in {differences} from {other!r} ({places[other]})"
            faults.append(f"{place}: {clash}. Spell them alike, or clearly apart")
    return faults


def subject_faults(places: Mapping[str, str]) -> list[str]:
    """Report subjects that may be one person, given the place where each first appears."""
    return _spelling_faults("subject", places, subject_key, "case, spaces, zeros or encoding")


def tier_faults(places: Mapping[str, str]) -> list[str]:
    """Report misspelt tiers, too many, and a segment with none, given the place where each first appears."""
    if len(places) > MAX_TIERS:
        return [
            f"{list(places.values())[MAX_TIERS]}: over {MAX_TIERS} tiers, the limit. Rename the column tier"
        ]
    if "" in places and (other := max(places)):
        return [f"{places['']}: it has no tier, while {places[other]} has {other!r}. Name its tier"]
    return _spelling_faults("tier", places, folded, "case, spaces or encoding")


def class_faults(places: Mapping[str, str]) -> list[str]:
    """Report misspelt, unwritable and too many classes, given the place where each first appears."""
    if len(places) > MAX_CLASSES:
        place = list(places.values())[MAX_CLASSES]
        return [f"{place}: over {MAX_CLASSES:,} classes, the limit. Check that the labels are class names"]
    return _spelling_faults("class", places, folded, "case, spaces or encoding")
