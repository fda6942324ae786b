import torch

from kinesic.models.heads.losses import UNSCORED
from kinesic.models.heads.scaler import Scaler
from kinesic.train.heads.scaling import fit_scaler


def test_a_stream_that_covers_only_unlabelled_time_does_not_change_the_baseline_shares():
    x = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    labelled, unlabelled = (x, torch.arange(40) // 20), (x, torch.full((40,), UNSCORED))
    alone, both = (Scaler(3, centre=0, radius=4, clamps=True) for _ in range(2))
    fit_scaler(alone, [labelled], 2, shared_unit=False)
    fit_scaler(both, [labelled, unlabelled], 2, shared_unit=False)
    assert alone.shares.all()
    assert torch.equal(both.shares, alone.shares)
