"""The table of importers."""

from collections.abc import Callable
from pathlib import Path

from kinesic.data.datasets import activitynet, cooking, gestures, mars
from kinesic.data.formats import boris_import, elan_import, mstcn
from kinesic.data.manifest.folders import read_folder
from kinesic.data.types import Recording
from kinesic.errors import KinesicError


def read_folders(path: Path) -> list[Recording]:
    """Read `[split/]class/clip`, with the ids that the folder itself gives, so that its stores still fit."""
    if not path.is_dir():
        raise KinesicError(f"{path} is not a folder. Give the one that holds a folder for each class.")
    return list(read_folder(path, labels=True).recordings)


# A reader takes a path and its own keyword options. A recording whose media is not found has no streams.
READERS: dict[str, Callable[..., list[Recording]]] = {
    "50salads": cooking.read_salads,
    "activitynet": activitynet.read,
    "boris": boris_import.read,
    "breakfast": cooking.read_breakfast,
    "congd": gestures.read_congd,
    "egogesture": gestures.read_egogesture,
    "elan": elan_import.read,
    "folders": read_folders,
    "gtea": cooking.read_gtea,
    "ipn": gestures.read_ipn,
    "isogd": gestures.read_isogd,
    "jester": gestures.read_jester,
    "jigsaws": gestures.read_jigsaws,
    "lsa64": gestures.read_lsa64,
    "mars": mars.read,
    "mstcn": mstcn.read,
    "nvgesture": gestures.read_nvgesture,
}
