import numpy as np
import pytest

from kinesic.errors import KinesicError
from kinesic.evaluate.reid import rank_scores


def ranked(identities, cameras, *, queries=(7,), camera=1):
    """Score queries against a gallery that is given nearest first."""
    gallery = 5 + np.arange(len(identities), dtype=np.float32)[:, None]
    return rank_scores(
        np.full((len(queries), 1), 5.0),
        gallery[::-1],
        query_identities=queries,
        gallery_identities=identities[::-1],
        query_cameras=[camera] * len(queries),
        gallery_cameras=cameras[::-1],
    )


def test_miss_hit_miss_hit():
    expected = {"rank1": 0, "rank5": 100, "rank10": 100, "rank20": 100, "map": 100 / 3, "queries": 1}
    assert ranked([1, 7, 2, 7], [2] * 4) == pytest.approx(expected)
    assert ranked([-1, 7, 1, 7, 2, 7], [2, 1, 1, 2, 2, 2]) == pytest.approx(expected)


def test_queries_without_a_match_are_left_out():
    scores = ranked([7, 7, 1], [2] * 3, queries=[7, 9, -1] * 100)
    assert (scores["map"], scores["queries"]) == (100, 100)
    with pytest.raises(KinesicError, match="another camera"):
        ranked([7], [1])


def test_unknown_cameras_exclude_nothing():
    assert ranked([7, 1], [None, None], camera=None)["rank1"] == 100
