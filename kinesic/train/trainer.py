"""The training loop that every network shares: epochs, validation, selection, and resuming."""

import contextlib
import copy
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch
from safetensors.torch import save
from torch import Tensor, nn

from kinesic.data.files import atomic_write, temp_files_of
from kinesic.errors import KinesicError
from kinesic.progress import progress

CHECKPOINT_SECONDS = 2.0

Scores = dict[str, float]


@dataclass(frozen=True)
class FitResult:
    """The scores of each epoch, and the epoch, from 1, whose weights `rule` kept."""

    history: tuple[Scores, ...]
    epoch: int
    rule: str


def fit(
    network: nn.Module,
    optimisers: Sequence[torch.optim.Optimizer],
    train_epoch: Callable[[int], Scores],
    *,
    epochs: int,
    validate: Callable[[], Scores] | None,
    select: str,
    checkpoint: Path,
    saves: bool = True,
    scaler: torch.GradScaler | None = None,
    description: str = "training",
) -> FitResult:
    """Train to the end, from the checkpoint if there is one.

    Args:
        train_epoch: Makes one pass, given its number from 0, and returns at least `loss`. Its random
            choices and learning rates must follow from that number, so that resuming changes nothing.
        validate: Returns `loss` and, if the network classifies, `accuracy`, on validation data.
        select: `best` keeps the epoch with the highest validation accuracy, then the lowest loss.
        saves: False on all but one of several processes that train the same network.
        scaler: The loss scaling of fp16, whose state is checkpointed too.
    """
    history, best = _resume(checkpoint, network, optimisers, scaler) if checkpoint.exists() else ([], {})
    for temp in temp_files_of(checkpoint) if saves else ():
        temp.unlink(missing_ok=True)
    choosing, saved_at = select == "best" and validate is not None, -math.inf
    for epoch in progress(range(len(history), epochs), description, initial=len(history), total=epochs):
        network.train()
        scores = train_epoch(epoch)
        if not math.isfinite(scores["loss"]):
            kept = f"The last good checkpoint is {checkpoint}. " if checkpoint.exists() else ""
            raise KinesicError(
                f"The loss became {scores['loss']} in epoch {epoch + 1}. {kept}"
                "Lower the learning rate, or look for huge values with `kinesic inspect`."
            )
        network.eval()
        with torch.no_grad():
            scores |= {f"val_{name}": value for name, value in (validate() if validate else {}).items()}
        history.append(scores)
        if choosing and _best_epoch(history) == len(history):
            best = copy.deepcopy(network.state_dict())
        if saves and (time.monotonic() - saved_at > CHECKPOINT_SECONDS or epoch + 1 == epochs):
            _save(checkpoint, network, optimisers, scaler, history, best)
            saved_at = time.monotonic()
    network.eval()
    if not choosing:
        return FitResult(tuple(history), epochs, "the last of a fixed schedule")
    network.load_state_dict(best)
    return FitResult(tuple(history), _best_epoch(history), "best validation accuracy")


def _best_epoch(history: Sequence[Scores]) -> int:
    merits = [(scores.get("val_accuracy", 0), -scores["val_loss"]) for scores in history]
    return merits.index(max(merits)) + 1


def one_cycle(done: float) -> float:
    """Return the share of the peak learning rate to use when a share `done` of the updates is made."""
    warm_up = 0.15
    return (
        0.04 + 0.96 * done / warm_up
        if done < warm_up
        else (1 + math.cos(math.pi * (done - warm_up) / (1 - warm_up))) / 2
    )


def seed_device(seed: int, device: str) -> None:
    """Seed torch's generators of the CPU and of one device. `torch.manual_seed` would seed every GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.startswith("cuda"):
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device == "mps":
        torch.mps.manual_seed(seed)


@contextlib.contextmanager
def seeded(seed: int, *, threads: int | None = None, device: str = "cpu") -> Iterator[None]:
    """Seed torch, set its threads and flush denormals; then put all back as it was.

    Tiny gradients become denormal numbers, on which many CPUs are a hundred times slower. A GPU becomes
    the current one, and cuDNN keeps to its deterministic algorithms, so that resuming changes nothing.
    """
    with contextlib.ExitStack() as stack:
        gpus = [torch.device(device)] if device.startswith("cuda") else []
        if gpus:
            stack.enter_context(torch.cuda.device(device))
            stack.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
            torch.backends.cudnn.deterministic = True
        stack.enter_context(torch.random.fork_rng(devices=gpus))
        stack.enter_context(torch.enable_grad())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_flush_denormal, bool(torch.tensor(1e-30) * 1e-10 == 0))
        seed_device(seed, device)
        torch.set_num_threads(threads or torch.get_num_threads())
        torch.set_flush_denormal(True)
        yield


def write_tensors(path: Path, tensors: dict[str, Tensor], note: Any) -> None:
    """Save tensors, and a note that JSON can hold, as one safetensors file."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_write(path) as temp:
        temp.write_bytes(save(plain, {"note": json.dumps(note)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Load what `write_tensors` saved."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, json.loads(
                file.metadata()["note"]
            )
    except (safetensors.SafetensorError, FileNotFoundError, KeyError, TypeError) as error:
        raise KinesicError(
            f"{path} is missing or damaged ({error}). Train again with --overwrite."
        ) from error


def _save(
    path: Path,
    network: nn.Module,
    optimisers: Sequence[torch.optim.Optimizer],
    scaler: torch.GradScaler | None,
    history: list[Scores],
    best: dict[str, Tensor],
) -> None:
    parts = {"network": network.state_dict(), "best": best}
    if scaler:
        parts["scaler"] = {name: torch.tensor(value) for name, value in scaler.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        parts |= {f"{number}:{index}": state for index, state in optimiser.state_dict()["state"].items()}
    write_tensors(
        path, {f"{part}/{name}": value for part in parts for name, value in parts[part].items()}, history
    )


def _resume(
    path: Path,
    network: nn.Module,
    optimisers: Sequence[torch.optim.Optimizer],
    scaler: torch.GradScaler | None,
) -> tuple[list[Scores], dict[str, Tensor]]:
    tensors, history = read_tensors(path)
    parts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        part, name = key.split("/", 1)
        parts.setdefault(part, {})[name] = tensor
    network.load_state_dict(parts["network"])
    for number, optimiser in enumerate(optimisers):
        state = {int(part.split(":")[1]): parts[part] for part in parts if part.startswith(f"{number}:")}
        optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    if scaler and "scaler" in parts:
        scaler.load_state_dict({name: value.item() for name, value in parts["scaler"].items()})
    return history, parts.get("best", {})
