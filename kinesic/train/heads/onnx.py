"""Writes a trained model as ONNX, and checks the file against torch."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kinesic.errors import KinesicError
from kinesic.models.heads.context import SequenceContext
from kinesic.train.heads.model import Model

OPSET, TRACED_STEPS, CHECKED_STEPS, TOLERANCE = 18, 37, (1, 2, 19, 150), 1e-3


class OnnxModule(nn.Module):
    """The mean of models that share an alignment, for one recording.

    It takes (steps, width) for each modality and then `present`, (steps, modalities). It returns
    probabilities: (steps, classes), or (classes,) for a clip.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__()
        self.config, self.models = models[0].config, nn.ModuleList(models)
        self.names = [*(f"features_{name}" for name in self.config.alignment.widths), "present"]

    def forward(self, *inputs: Tensor) -> Tensor:
        *features, present = (x.unsqueeze(1) for x in inputs)
        context = SequenceContext(present=[present[:, :, at : at + 1] for at in range(len(features))])
        scores = torch.cat([model(features, context)[0] for model in self.models], dim=1)  # (T, models, C)
        scores = scores.mean(dim=0) if self.config.clips else scores
        return scores.softmax(dim=-1).mean(dim=-2)

    def example(self, steps: int) -> tuple[Tensor, ...]:
        """Return inputs that are distributed as in training, with a few steps missing."""
        generator = torch.Generator().manual_seed(steps)
        model: Any = self.models[0]
        features = []
        for at, width in enumerate(self.config.alignment.inputs):
            noise = torch.randn(steps, width, generator=generator)
            if skeleton := model.skeleton(at):
                points, flags = skeleton.split(noise)
                features.append(
                    skeleton.joined(skeleton.middle + skeleton.spread * points, (flags > -1).float())
                )
            else:
                features.append(model.scalers[at].mean + noise / model.scalers[at].scale.clamp(min=1e-6))
        return *features, (torch.rand(steps, len(features), generator=generator) > 0.2).float()


def write_onnx(path: Path, models: Sequence[Model]) -> float:
    """Write the models' mean, and return the most that a probability differs from torch's."""
    from onnx.reference import ReferenceEvaluator

    module = OnnxModule(models).eval()
    timed = [*module.names, *(["probabilities"] if module.config.task == "segment" else [])]
    try:
        # The tracer is deprecated, but `dynamo=True` fixes an LSTM's length at that of the example in torch
        # 2.9 and 2.14. It works in 2.16, at over ten times the cost: move to it once that is the oldest.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                module.example(TRACED_STEPS),
                str(path),
                input_names=module.names,
                output_names=["probabilities"],
                dynamic_axes={name: {0: "steps"} for name in timed},
                opset_version=OPSET,
                dynamo=False,
            )
        graph, errors = ReferenceEvaluator(str(path)), []
        for inputs in map(module.example, CHECKED_STEPS):
            feeds = {name: x.numpy() for name, x in zip(module.names, inputs, strict=True)}
            with np.errstate(all="ignore"):  # Its sigmoid overflows in the branch that it discards.
                (found,) = graph.run(None, feeds)
            errors.append(np.abs(found - module(*inputs).numpy()).max())
    except (RuntimeError, ValueError, TypeError) as error:
        raise KinesicError(
            f"The {module.config.head.name} head cannot be exported: {error!s:.300}"
        ) from error
    if not (worst := float(np.max(errors))) <= TOLERANCE:
        raise KinesicError(f"The ONNX model differs from torch by {worst:.2g}, so it is not written.")
    return worst
