"""Recognise gestures in video: extract features once, then retrain temporal heads in a minute.

Names load on first use, so that importing kinesic does not import torch.
"""

import importlib
import logging
import os
from typing import Any

from kinesic.errors import KinesicError

__version__ = "2.0.0"

_HOMES = {
    "add_encoder": "models.encoders.sources",
    "add_head": "models.heads.registry",
    "doctor": "pipeline.tools.doctor",
    "evaluate": "pipeline.evaluate",
    "explain": "pipeline.explain.runner",
    "export": "pipeline.inference.export",
    "extract": "pipeline.extract",
    "fetch": "pipeline.tools.fetch",
    "finetune": "pipeline.finetune.runner",
    "fuse": "pipeline.tools.fuse",
    "import_": "pipeline.tools.importing",
    "inspect": "pipeline.tools.inspect",
    "label": "pipeline.label.server",
    "live": "pipeline.inference.live",
    "load": "pipeline.inference.predictor",
    "open_store": "data.store",
    "predict": "pipeline.inference.predictor",
    "preview": "pipeline.tools.preview",
    "run": "pipeline.run",
    "search": "pipeline.tools.search",
    "summary": "pipeline.summary.table",
    "sweep": "pipeline.sweep.runner",
    "to_dataframe": "data.dataframe",
    "train": "pipeline.train",
}
__all__ = ["KinesicError", *_HOMES]

# Three functions share their name with a subpackage. Python binds a subpackage to its parent only on
# first import, so importing and unbinding them here leaves the names to the functions.
for _stage in ("extract", "train", "evaluate"):
    importlib.import_module(f"kinesic.{_stage}")
    del globals()[_stage]

# OpenMP's idle threads spin by default, which on busy cores makes training three times slower, and even a
# short spin does. OpenMP reads this when it loads, so it holds in workers, and here if torch comes later.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

logging.getLogger("kinesic").addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kinesic' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kinesic.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
