"""The table of importers."""

from collections.abc import Callable

from kinesic.data.datasets import activitynet, chalearn, egogesture, ipn, jester, jigsaws, lsa64, mars
from kinesic.data.formats import boris, elan, mstcn
from kinesic.data.types import Recording

# A reader takes a path and its own keyword options. A recording whose media is not found has no streams.
READERS: dict[str, Callable[..., list[Recording]]] = {
    "activitynet": activitynet.read,
    "boris": boris.read,
    "congd": chalearn.read_congd,
    "egogesture": egogesture.read,
    "elan": elan.read,
    "ipn": ipn.read,
    "isogd": chalearn.read_isogd,
    "jester": jester.read,
    "jigsaws": jigsaws.read,
    "lsa64": lsa64.read,
    "mars": mars.read,
    "mstcn": mstcn.read,
}
