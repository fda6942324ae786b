"""The processes that train one network: this one alone, or all that `torchrun` started."""

import contextlib
import datetime
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from kinesic.errors import KinesicError
from kinesic.machine import devices

T = TypeVar("T")

# The others wait this long while the first process decodes a large data set.
PATIENCE = datetime.timedelta(days=2)


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among them."""

    device: str
    rank: int = 0
    size: int = 1

    def lead(self, work: Callable[[], T]) -> T:
        """Do `work` in the first process, and give every process its result or its error."""
        if self.size == 1:
            return work()
        answer: list[Any] = [None]
        if self.rank == 0:
            try:
                answer = [work()]
            except (KinesicError, OSError) as error:
                answer = [error]
        distributed.broadcast_object_list(answer, device=torch.device("cpu"))
        if isinstance(answer[0], Exception):
            raise answer[0]
        return answer[0]

    def together(self, network: nn.Module, *, spare_weights: bool = False) -> nn.Module:
        """Return a network whose gradients are averaged over the processes."""
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=spare_weights)

    def total(self, values: Tensor) -> list[float]:
        """Sum over the processes, which also makes them wait for each other."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values.tolist()


@contextlib.contextmanager
def assembled(device: str) -> Iterator[ProcessGroup]:
    """Join the other processes, if `torchrun` started this one. Each takes the GPU of its local rank."""
    places, size = devices(device), int(os.environ.get("WORLD_SIZE", 1))
    if size == 1 or "RANK" not in os.environ:
        yield ProcessGroup(places[0])
        return
    local, cuda = int(os.environ.get("LOCAL_RANK", 0)), places[0].startswith("cuda")
    if cuda and local >= len(places):
        raise KinesicError(f"There are more processes than the {len(places)} GPUs. Lower --nproc-per-node.")
    place = places[local if cuda else 0]
    with contextlib.ExitStack() as stack:
        if cuda:
            torch.cuda.set_device(place)
        if not distributed.is_initialized():
            nccl = cuda and distributed.is_nccl_available()  # Windows has none.
            distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", timeout=PATIENCE)
            stack.callback(distributed.destroy_process_group)
        yield ProcessGroup(place, distributed.get_rank(), size)
