"""Imports OpenVINO with its telemetry off. Import it from here and nowhere else.

OpenVINO reports usage through the package `openvino_telemetry`, and uses a silent stub where that cannot
be imported. A None in `sys.modules` makes the import fail.
"""

import os
import sys

from kinesic.machine import instruction_cap

sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
# OpenVINO has a cap of its own. Without it, it picks formats that the oneDNN inside it then refuses.
if instruction_cap():
    os.environ.setdefault("OV_CPU_MAX_ISA", instruction_cap())

import openvino as ov  # noqa: E402
from openvino import opset13 as ops  # noqa: E402
from openvino.tools.ovc import logger as ovc_logger  # noqa: E402
from openvino.tools.ovc import telemetry_stub  # noqa: E402

# A caller who imported OpenVINO first has left the real package in its converter.
for _name, _module in list(sys.modules.items()):
    if _name.startswith("openvino.tools.ovc") and hasattr(_module, "tm"):
        vars(_module)["tm"] = telemetry_stub

__all__ = ["ops", "ov", "ovc_logger"]
