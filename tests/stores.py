"""Writes real stores from arrays."""

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.store_writer import StoreRecord, write_store
from kinesic.data.types import Extent


def make_store(path, arrays, *, rate=10.0, recipe=None):
    """Write `arrays`, a dict of id to (rows, width), with rows `rate` to the second."""
    entries = [
        StoreRecord(
            id,
            f"{index:032x}",
            Extent(0.0, len(rows) / rate, rate),
            rows.shape,
            np.dtype(np.float16 if rows.dtype == np.float16 else np.float32),
            lambda rows=rows: (np.arange(len(rows)) / rate, np.arange(len(rows))),
            lambda rows=rows: [rows],
        )
        for index, (id, rows) in enumerate(arrays.items())
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as target:
        write_store(target, recipe or Recipe(stream=path.stem, view="signal"), entries)
    return path
