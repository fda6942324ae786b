"""DistributedDataParallel (DDP): the processes that `torchrun` started train one network together."""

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
TIMEOUT = datetime.timedelta(days=2)


@dataclass(frozen=True)
class ProcessGroup:
    """This process's device and rank, among `size` processes. Without `torchrun`, it is alone."""

    device: str
    rank: int = 0
    size: int = 1

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """Do `work` in the first process, and give every process its result or its error."""
        if self.size == 1:
            return work()
        result: list[Any] = [None]
        if self.rank == 0:
            try:
                result = [work()]
            except (KinesicError, OSError) as error:
                result = [error]
        distributed.broadcast_object_list(result, device=torch.device("cpu"))
        if isinstance(result[0], Exception):
            raise result[0]
        return result[0]

    def wrap_ddp(self, network: nn.Module, *, unused_weights: bool = False) -> nn.Module:
        """Return a network whose gradients are averaged over the processes."""
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=unused_weights)

    def sum(self, values: Tensor) -> list[float]:
        """Sum over the processes, which also makes them wait for each other."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values.tolist()


@contextlib.contextmanager
def init_process_group(device: str) -> Iterator[ProcessGroup]:
    """Join the other processes, if `torchrun` started this one. Each takes the GPU of its local rank."""
    found, size = devices(device), int(os.environ.get("WORLD_SIZE", 1))
    if size == 1 or "RANK" not in os.environ:
        yield ProcessGroup(found[0])
        return
    local, cuda = int(os.environ.get("LOCAL_RANK", 0)), found[0].startswith("cuda")
    if cuda and local >= len(found):
        raise KinesicError(f"There are more processes than the {len(found)} GPUs. Lower --nproc-per-node.")
    own = found[local if cuda else 0]
    with contextlib.ExitStack() as stack:
        if cuda:
            torch.cuda.set_device(own)
        if not distributed.is_initialized():
            nccl = cuda and distributed.is_nccl_available()  # Windows has none.
            distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", timeout=TIMEOUT)
            stack.callback(distributed.destroy_process_group)
        yield ProcessGroup(own, distributed.get_rank(), size)
