import numpy as np
import pytest

from kinesic.errors import KinesicError
from kinesic.evaluate.reid import rank_scores


def ranked(identities, cameras, *, queries=(7,), camera=1):
    """Score queries against a gallery that is given nearest first. The queries join the gallery."""
    embeddings = 5 + np.r_[np.arange(len(identities), 0, -1), [0] * len(queries)][:, None]
    is_query = np.arange(len(embeddings)) >= len(identities)
    cameras = [*cameras[::-1], *[camera] * len(queries)]
    return rank_scores(embeddings, [*identities[::-1], *queries], cameras, is_query)


def test_miss_hit_miss_hit():
    expected = {"rank1": 0, "rank5": 100, "rank10": 100, "rank20": 100, "map": 100 / 3, "queries": 1}
    assert ranked([1, 7, 2, 7], [2] * 4) == pytest.approx(expected)
    assert ranked([-1, 7, 1, 7, 2, 7], [2, 1, 1, 2, 2, 2]) == pytest.approx(expected)


def test_queries_without_a_match_are_left_out():
    scores = ranked([7, 7, 1], [2] * 3, queries=[7, -1, -1] * 100)
    assert (scores["map"], scores["queries"]) == (100, 100)
    assert ranked([7, 1], [2, 2], queries=[7, 9])["queries"] == 1
    with pytest.raises(KinesicError, match="another camera"):
        ranked([7], [1])


def test_unknown_cameras_exclude_nothing():
    assert ranked([7, 1], [None, None], camera=None)["rank1"] == 100


def test_a_query_never_finds_itself():
    assert ranked([1, 7], [None, None], camera=None)["rank1"] == 0
