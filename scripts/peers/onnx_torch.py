"""An ONNX generator as PyTorch calls, so that PyTorch can be timed on a model whose source is not at hand."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from torch.nn import functional

Attributes = dict[str, Any]


def window(attributes: Attributes) -> dict[str, Any]:
    pads = attributes.get("pads", [0] * 4)
    if pads[:2] != pads[2:] or attributes.get("auto_pad", b"NOTSET") != b"NOTSET":
        raise NotImplementedError("uneven padding")
    stride, dilation = attributes.get("strides", 1), attributes.get("dilations", 1)
    return {"stride": stride, "padding": pads[:2], "dilation": dilation, "groups": attributes.get("group", 1)}


def sliced(_: Attributes, x: Any, starts: Any, ends: Any, axes: Any, steps: Any = None) -> Any:
    index = [slice(None)] * x.dim()
    for start, end, axis, step in zip(starts, ends, axes, steps or [1] * len(axes), strict=True):
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def resized(attributes: Attributes, x: Any, _: Any, scales: Any, sizes: Any = None) -> Any:
    sizes = sizes or [int(side * scale) for side, scale in zip(x.shape, scales, strict=True)]
    mode = "bilinear" if attributes.get("mode") == b"linear" else "nearest"
    return functional.interpolate(x, sizes[2:], mode=mode)


# Each takes the attributes and then the inputs.
OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, x, y: x + y,
    "BatchNormalization": lambda a, x, w, b, mean, variance: functional.batch_norm(
        x, mean, variance, w, b, eps=a.get("epsilon", 1e-5)
    ),
    "Cast": lambda _, x: x,
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "Conv": lambda a, *inputs: functional.conv2d(*inputs, **window(a)),
    "ConvTranspose": lambda a, *inputs: functional.conv_transpose2d(
        *inputs, output_padding=a.get("output_padding", 0), **window(a)
    ),
    "Expand": lambda _, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Gather": lambda _, table, labels: functional.embedding(labels, table),
    "Gemm": lambda a, x, w, b=None: functional.linear(x, w if a.get("transB") else w.T, b),
    "InstanceNormalization": lambda a, x, w, b: functional.instance_norm(
        x, weight=w, bias=b, eps=a.get("epsilon", 1e-5)
    ),
    "LeakyRelu": lambda a, x: functional.leaky_relu(x, a.get("alpha", 0.01)),
    "MatMul": lambda _, x, w: x @ w,
    "Mul": lambda _, x, y: x * y,
    "Relu": lambda _, x: x.relu(),
    "Reshape": lambda _, x, shape: x.reshape(shape),
    "Resize": resized,
    "Selu": lambda _, x: functional.selu(x),
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Slice": sliced,
    "Sub": lambda _, x, y: x - y,
    "Tanh": lambda _, x: x.tanh(),
    "Transpose": lambda a, x: x.permute(a["perm"]),
    "Unsqueeze": lambda a, x, axes=None: x.unsqueeze((axes or a["axes"])[0]),
}
TAKE_LISTS = {"Expand", "Reshape", "Resize", "Slice", "Unsqueeze"}


def as_tensor(values: Any, device: Any, dtype: Any) -> Any:
    """Integers stay integers."""
    return torch.tensor(values, device=device, dtype=dtype if values.dtype.kind == "f" else None)


def as_argument(operator: str, value: Any, device: Any, dtype: Any, layout: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if operator in TAKE_LISTS:
        return value.tolist()
    tensor = as_tensor(value, device, dtype)
    return tensor.to(memory_format=layout) if tensor.dim() == 4 else tensor


def trace(model: Any, inputs: dict[str, Any], dtype: Any, layout: Any) -> Callable[[], Any]:
    """A function that computes the output for these inputs. Constants and shapes are computed here, once.

    `layout` is the memory format of the weights. Raises NotImplementedError for what OPERATORS lacks."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | inputs
    device = next(iter(inputs.values())).device
    steps = []
    for node in model.graph.node:
        arguments = [values.get(name) for name in node.input]
        if node.op_type == "Shape":
            arguments = [np.broadcast_to(0, values[node.input[0]].shape)]
        if not any(map(torch.is_tensor, arguments)):
            feeds: Any = dict(zip(node.input, arguments, strict=True))
            results: Any = ReferenceEvaluator(node, opsets=opsets).run(None, feeds)
            values[node.output[0]] = np.asarray(results[0])
            continue
        if node.op_type not in OPERATORS:
            raise NotImplementedError(node.op_type)
        attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
        constants = [as_argument(node.op_type, value, device, dtype, layout) for value in arguments]
        values[node.output[0]] = OPERATORS[node.op_type](attributes, *constants)
        names = [name if torch.is_tensor(values.get(name)) else None for name in node.input]
        sources = [
            (name, None if name else constant) for name, constant in zip(names, constants, strict=True)
        ]
        steps.append((OPERATORS[node.op_type], attributes, sources, node.output[0]))
    del values

    def run() -> Any:
        live = dict(inputs)
        for function, attributes, sources, output in steps:  # a chain: each value is used once
            live[output] = function(
                attributes, *(live.pop(name) if name else constant for name, constant in sources)
            )
        return live[model.graph.output[0].name]

    return run
