"""Windows of aligned steps, and batches of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kinesic.models.heads.context import SequenceContext
from kinesic.transfers import upload

MAX_BATCH_STEPS = 4096


@dataclass(frozen=True, slots=True)
class Window:
    """Consecutive steps of one recording.

    Attributes:
        values: For each modality, (steps, width); None if the recording lacks it.
        present: (steps, modalities) float32: 1 where a modality covers the step.
    """

    values: list[Tensor | None]
    present: Tensor

    def __len__(self) -> int:
        return len(self.present)

    def take(self, steps: Tensor) -> "Window":
        values = [x if x is None else x.index_select(0, steps) for x in self.values]
        return Window(values, self.present[steps])


def tiles(steps: int, max_steps: int) -> Iterator[tuple[int, int]]:
    """Cut `steps` into the fewest equal parts of at most `max_steps`."""
    count = -(-steps // max_steps)
    return ((part * steps // count, (part + 1) * steps // count) for part in range(count))


def padded(rows: Sequence[Tensor], length: int, fill: float = 0) -> Tensor:
    """Stack (steps, ...) tensors into (length, B, ...)."""
    if len(rows) == 1 and len(rows[0]) == length:
        return rows[0].unsqueeze(1)
    stacked = rows[0].new_empty(length, len(rows), *rows[0].shape[1:])
    for place, row in zip(stacked.unbind(1), rows, strict=True):
        place[: len(row)], place[len(row) :] = row, fill
    return stacked


def batch_of(
    windows: Sequence[Window],
    widths: Sequence[int],
    device: str,
    *,
    length: int | None = None,
    dtype: torch.dtype = torch.float32,
) -> tuple[list[Tensor], SequenceContext]:
    """Stack windows into one (T, B, width) tensor per modality, with their masks. T is the longest's."""
    length = length or max(map(len, windows))

    def mask(flags: Tensor) -> Tensor | None:
        return None if flags.all() else upload(flags, device)

    inputs = []
    for index, width in enumerate(widths):
        nothing = torch.empty(0, width, dtype=dtype)
        rows = [nothing if (x := each.values[index]) is None else x for each in windows]
        inputs.append(upload(padded(rows, length), device))
    valid = (torch.arange(length)[:, None, None] < torch.tensor([[len(each)] for each in windows])).float()
    present = padded([each.present for each in windows], length).split(1, dim=2)
    return inputs, SequenceContext(mask(valid), [mask(flags) for flags in present], valid_on_host=valid)
