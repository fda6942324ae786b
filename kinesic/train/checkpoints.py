"""Saves tensors as safetensors, and a training's state so that it can resume exactly."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import torch
from safetensors.torch import save
from torch import Tensor, nn

from kinesic.data.files import write_bytes
from kinesic.errors import KinesicError
from kinesic.schema import to_plain

StateDict = dict[str, Tensor]


def write_tensors(path: Path, tensors: StateDict, note: Any) -> None:
    """Save tensors, and a note that JSON can hold, as one file."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, save(plain, {"note": json.dumps(to_plain(note))}))


def read_tensors(path: Path) -> tuple[StateDict, Any]:
    """Load what `write_tensors` saved."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, note = file.keys(), json.loads(file.metadata()["note"])
            return {name: file.get_tensor(name).clone() for name in names}, note
    except (safetensors.SafetensorError, FileNotFoundError, KeyError, TypeError) as error:
        raise KinesicError(
            f"{path} is missing or damaged ({error}). Train again with --overwrite."
        ) from error


@dataclass
class TrainingState:
    """All that a checkpoint holds.

    Attributes:
        scaler: The loss scaling of fp16.
        history: The scores of each epoch so far.
        best: The weights of the best of those epochs, if one is being chosen.
    """

    network: nn.Module
    optimisers: Sequence[torch.optim.Optimizer]
    scaler: torch.GradScaler
    history: list[dict[str, float]] = field(default_factory=list)
    best: StateDict = field(default_factory=dict)

    def save(self, path: Path) -> None:
        scaling = {name: torch.tensor(value) for name, value in self.scaler.state_dict().items()}
        parts = {"network": self.network.state_dict(), "best": self.best, "scaler": scaling}
        for number, optimiser in enumerate(self.optimisers):
            parts |= {f"{number}:{index}": state for index, state in optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{name}": value for part in parts for name, value in parts[part].items()}
        write_tensors(path, tensors, self.history)

    def load(self, path: Path) -> None:
        tensors, self.history = read_tensors(path)
        parts: dict[str, StateDict] = defaultdict(dict)
        for key, tensor in tensors.items():
            part, name = key.split("/", 1)
            parts[part][name] = tensor
        self.best = parts["best"]
        self.network.load_state_dict(parts["network"])
        if parts["scaler"]:
            self.scaler.load_state_dict({name: value.item() for name, value in parts["scaler"].items()})
        for number, optimiser in enumerate(self.optimisers):
            state = {int(part.split(":")[1]): parts[part] for part in parts if part.startswith(f"{number}:")}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
            _match_layouts(optimiser)


def _match_layouts(optimiser: torch.optim.Optimizer) -> None:
    """Lay loaded moments out as their weights are, since fused optimisers pair them by memory order."""
    for weight, state in optimiser.state.items():
        for name, value in state.items():
            if value.shape == weight.shape and value.stride() != weight.stride():
                state[name] = torch.empty_like(weight).copy_(value)
