"""int8 for an OpenVINO graph: measures the range of each convolution's input, and rounds to it.

The ranges are a small table that travels in the recipe. With the weights they fix the network, so every
shard, later recording and prediction gets the same one, and no frame of the user's is kept.
"""

from typing import Any

import numpy as np

from kinesic.errors import KinesicError
from kinesic.extract.runtimes._openvino import ops, ov
from kinesic.models.encoders.int8 import Int8Grid

MODULE_PREFIX = "__module.backbone."

Ranges = dict[str, tuple[float, float]]


def _convolutions(model: Any) -> dict[str, Any]:
    """Return the dense 2D convolutions, under the names of their torch modules where those survive."""
    found = [node for node in model.get_ordered_ops() if node.get_type_name() == "Convolution"]
    found = [node for node in found if node.get_output_partial_shape(0).rank.get_length() == 4]
    paths = [node.friendly_name.split("/")[0] for node in found]
    convolutions = {}
    for index, (path, node) in enumerate(zip(paths, found, strict=True)):
        has_name = path.startswith(MODULE_PREFIX) and paths.count(path) == 1
        convolutions[path.removeprefix(MODULE_PREFIX) if has_name else str(index)] = node
    return convolutions


def range_probe(model: Any) -> tuple[Any, list[str]]:
    """Return a graph whose row for a batch is the minimum and maximum input of each named convolution."""
    convolutions, axes = _convolutions(model), np.arange(4)
    if not convolutions:
        raise KinesicError("int8 speeds up convolutions, and this encoder has none. Leave --precision out.")
    extremes = [
        ops.unsqueeze(reduce(node.input_value(0), axes), np.arange(2))
        for node in convolutions.values()
        for reduce in (ops.reduce_min, ops.reduce_max)
    ]
    return ov.Model([ops.concat(extremes, 1)], model.get_parameters()), list(convolutions)


def ranges_from(rows: np.ndarray, names: list[str]) -> Ranges:
    """Average the probe's rows over pictures, so that one outlier does not coarsen every step."""
    means = rows.mean(axis=0, dtype=np.float64).reshape(-1, 2)
    pairs = [(float(f"{low:.4g}"), float(f"{high:.4g}")) for low, high in means]
    return dict(zip(names, pairs, strict=True))


def quantise(model: Any, ranges: Ranges) -> Any:
    """Round each convolution's input, and its weights by output channel, to 8 bits, in place."""
    convolutions = _convolutions(model)
    if convolutions.keys() != ranges.keys():
        raise KinesicError("The int8 calibration does not fit this encoder. Extract into a new folder.")
    for name, node in convolutions.items():
        source, grid = node.input_value(0), Int8Grid.of(*ranges[name])
        if source.get_node().get_type_name() != "FakeQuantize":
            bounds = np.array([grid.low, grid.high], np.float32)
            # A skip connection reads the rounded tensor too, so that the sum stays in int8.
            readers = source.get_target_inputs()
            rounded = ops.fake_quantize(source, *bounds, *bounds, 256)
            for reader in readers:
                reader.replace_source_output(rounded.output(0))
        integers, scale = grid.rounded_weights(node.input_value(1).get_node().get_data())
        restored = ops.multiply(ops.convert(ops.constant(integers), np.float32), ops.constant(scale))
        node.input(1).replace_source_output(restored.output(0))
    model.validate_nodes_and_infer_types()
    return model
