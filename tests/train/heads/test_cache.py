import torch

from kinesic.train.heads.cache import WindowCache
from kinesic.train.heads.windows import Window


def test_windows_are_kept_unchanged_until_the_limit():
    cache, windows = WindowCache(1), []
    for steps in range(1, 200, 7):
        values = [torch.randn(steps, 301).bfloat16(), None, torch.randn(37, steps).T]
        windows.append(Window(values, torch.rand(steps, 3)))
    pairs = [(each, kept) for each in windows if (kept := cache.keep(each)) is not None]
    tensors = [
        pair
        for each, kept in pairs
        for pair in zip((*each.values, each.present), (*kept.values, kept.present), strict=True)
    ]
    assert all(copy is None if x is None else torch.equal(x, copy) for x, copy in tensors)
    assert len(pairs) < len(windows)
    assert 0.8 < sum(copy.nbytes for _, copy in tensors if copy is not None) / 2**20 <= 1
