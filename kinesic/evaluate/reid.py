"""Scores re-identification: how early each query finds its own identity in a gallery."""

from collections.abc import Sequence

import numpy as np

from kinesic.errors import KinesicError

RANKS = (1, 5, 10, 20)
JUNK = "-1"
QUERIES_AT_ONCE = 256


def rank_scores(
    embeddings: np.ndarray, identities: Sequence[object], cameras: Sequence[object], queries: np.ndarray
) -> dict[str, float]:
    """Return `rank1`, `rank5`, `rank10`, `rank20` and `map` in percent, and the number of `queries` scored.

    The gallery is all the (items, width) `embeddings`, and `queries` is a mask over them. It is ranked by
    Euclidean distance, without identity -1 and without the query's identity on the query's own camera. An
    item whose camera is None has a camera to itself. A query that is left with no match is not scored.
    """
    if not np.isfinite(embeddings).all():
        raise KinesicError("Some embeddings are not finite, so they cannot be ranked. Train again.")
    identity = np.array(identities, str)
    camera = np.array([f"item {row}" if name is None else name for row, name in enumerate(cameras)], str)
    gallery, ranked = embeddings.astype(np.float64), identity != JUNK
    norms = np.square(gallery).sum(1)
    firsts, precisions = [], []
    for batch in np.array_split(np.flatnonzero(queries), queries.sum() // QUERIES_AT_ONCE + 1):
        # A query's own norm adds the same to all its squared distances.
        for row, distances in zip(batch, norms - 2 * gallery[batch] @ gallery.T, strict=True):
            same = identity == identity[row]
            kept = ranked & ~(same & (camera == camera[row]))
            hits = np.flatnonzero(same[kept][np.argsort(distances[kept], kind="stable")])
            if len(hits):
                firsts.append(hits[0])
                precisions.append(_average_precision(hits))
    if not firsts:
        raise KinesicError(
            "No query has its identity in the gallery on another camera, so there is nothing to rank. "
            "Check the label and camera columns."
        )
    cmc = {f"rank{rank}": 100 * float(np.mean(np.array(firsts) < rank)) for rank in RANKS}
    return {**cmc, "map": 100 * float(np.mean(precisions)), "queries": len(firsts)}


def _average_precision(hits: np.ndarray) -> float:
    """Average the precision just before and at each hit, given as ranks from 0. Precision starts at 1."""
    earlier = np.arange(len(hits))
    before = np.where(hits > 0, earlier / np.maximum(hits, 1), 1)
    return float(np.mean(before + (earlier + 1) / (hits + 1)) / 2)
