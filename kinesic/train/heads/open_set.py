"""Open-set recognition for clips: rejects those that are unlike the training clips."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from kinesic.data.recipe import Recipe

# A clip is of another scene if an encoder's features exceed this multiple of their 99th percentile.
NOVEL_RATIO = 1.5
# Such a clip, or a still one, is rejected unless its class has at least this probability.
NOVEL_PROBABILITY = 0.8
# A stretch is still if it has less than this share of the motion of the calmest training clips.
STILL_RATIO = 0.8
# At least this share of a gesture's steps are not still.
MIN_MOVING = 0.5
# Any clip is rejected if its class has under this share of the probability that 95% reach in validation.
UNSURE_RATIO, UNSURE_QUANTILE, MIN_VALIDATION = 0.5, 0.05, 10
TAIL, LENGTH_QUANTILES = 0.01, (0.1, 0.5, 0.9)


def motion_of(standardised: Sequence[Tensor], stored: Sequence[Tensor]) -> Tensor:
    """Return (steps, modalities, 2): how much each modality changes from step to step, and its level."""
    changes = [
        x.diff(dim=0, prepend=x[1:2] if len(x) > 1 else x).square().mean(dim=1).sqrt() for x in standardised
    ]
    levels = [x.mean(dim=1) for x in stored]
    return torch.stack([torch.stack(changes, dim=1), torch.stack(levels, dim=1)], dim=2)


def magnitudes_of(standardised: Sequence[Tensor], present: Tensor) -> Tensor:
    """Return (modalities,): the root mean square of each, over the steps that it covers."""
    squares = torch.stack([x.square().mean(dim=1) for x in standardised], dim=1)
    return ((squares * present).sum(dim=0) / present.sum(dim=0).clamp(min=1)).sqrt()


class OpenSet(nn.Module):
    """The limits of the training clips. Until it is fitted, every clip is within them."""

    # (modalities,): the greatest usual magnitude. It is infinite for all but encoders.
    ceilings: Tensor
    # (modalities, 2): the least usual motion. Only flow has a level that is motion.
    floors: Tensor
    # The steps of a short, a typical and a long clip.
    lengths: Tensor
    # A scalar: a clip whose class is less probable is of a gesture that was never taught.
    least_probability: Tensor

    def __init__(self, modalities: int) -> None:
        super().__init__()
        self.register_buffer("ceilings", torch.full((modalities,), torch.inf))
        self.register_buffer("floors", torch.full((modalities, 2), -torch.inf))
        self.register_buffer("lengths", torch.ones(len(LENGTH_QUANTILES), dtype=torch.long))
        self.register_buffer("least_probability", torch.tensor(0.0))

    def fit(
        self, clips: Iterable[tuple[list[Tensor], list[Tensor], Tensor]], recipes: Sequence[Recipe]
    ) -> None:
        """Set the limits, given each training clip's standardised steps, stored steps and `present`."""
        magnitudes, motions, lengths = [], [], []
        for standardised, stored, present in clips:
            magnitudes.append(magnitudes_of(standardised, present))
            motion = motion_of(standardised, stored).where(present[..., None] > 0, torch.nan)
            motions.append(motion.nanmedian(dim=0).values)
            lengths.append(float(len(present)))
        ceilings = NOVEL_RATIO * torch.stack(magnitudes).quantile(1 - TAIL, dim=0)
        floors = STILL_RATIO * torch.stack(motions).nanquantile(TAIL, dim=0).nan_to_num(-torch.inf)
        for at, recipe in enumerate(recipes):
            self.ceilings[at] = ceilings[at] if recipe.encoder else torch.inf
            self.floors[at, 0] = floors[at, 0]
            self.floors[at, 1] = floors[at, 1] if recipe.pooling == "directions" else -torch.inf
        self.lengths.copy_(torch.tensor(lengths).quantile(torch.tensor(LENGTH_QUANTILES)).round())

    def calibrate(self, probabilities: Sequence[float]) -> None:
        """Set the least probability, given that of each validation clip's likeliest class."""
        if len(probabilities) >= MIN_VALIDATION:
            self.least_probability = UNSURE_RATIO * torch.tensor(probabilities).quantile(UNSURE_QUANTILE)

    def accepts(self, probability: float, *, novel: bool) -> bool:
        return bool(probability >= (NOVEL_PROBABILITY if novel else self.least_probability))

    def is_novel(self, standardised: Sequence[Tensor], present: Tensor) -> bool:
        return bool((magnitudes_of(standardised, present) > self.ceilings).any())

    def moving(self, standardised: Sequence[Tensor], stored: Sequence[Tensor], present: Tensor) -> Tensor:
        """Return (steps, modalities × 2): whether each measure of motion is up to that of a gesture."""
        return ((motion_of(standardised, stored) >= self.floors) | (present[..., None] == 0)).flatten(1)
