"""Scores re-identification: how early each query finds its own identity in a gallery."""

from collections.abc import Sequence

import numpy as np

from kinesic.errors import KinesicError

RANKS = (1, 5, 10, 20)
JUNK = "-1"
QUERIES_AT_ONCE = 256


def rank_scores(
    query: np.ndarray,
    gallery: np.ndarray,
    *,
    query_identities: Sequence[object],
    gallery_identities: Sequence[object],
    query_cameras: Sequence[object],
    gallery_cameras: Sequence[object],
) -> dict[str, float]:
    """Return `rank1`, `rank5`, `rank10`, `rank20` and `map` in percent, and the number of `queries` scored.

    The gallery is ranked by Euclidean distance. Identity -1, and the query's identity on the query's camera,
    take no rank. A camera of None equals no other. A query that is left with no match is not scored.

    Args:
        query: (queries, width) embeddings.
        gallery: (items, width) embeddings.
    """
    if not (np.isfinite(query).all() and np.isfinite(gallery).all()):
        raise KinesicError("Some embeddings are not finite, so they cannot be ranked. Train again.")
    identities, cameras = np.array(gallery_identities, str), np.array(gallery_cameras, str)
    gallery, ranked = gallery.astype(np.float64), identities != JUNK
    lengths = np.square(gallery).sum(1)
    firsts, precisions = [], []
    for start in range(0, len(query), QUERIES_AT_ONCE):
        # A query's own length adds the same to all its distances.
        for row, distances in enumerate(
            lengths - 2 * query[start : start + QUERIES_AT_ONCE] @ gallery.T, start
        ):
            same, camera = identities == str(query_identities[row]), query_cameras[row]
            kept = ranked if camera is None else ranked & ~(same & (cameras == str(camera)))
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
