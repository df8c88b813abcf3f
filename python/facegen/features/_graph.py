"""A checkpoint's weights, and an ONNX graph that is written node by node."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
OPSET = 20
IR_VERSION = 9  # fixed, since statistics name their network by the checksum of its file


class Weights:
    """Arrays by name. Each must be taken, so that a variant of a network is not read as the network."""

    def __init__(self, source: str, tensors: dict[str, Any]) -> None:
        self.source = source
        self.arrays: dict[str, Array] = {name: np.asarray(tensor) for name, tensor in tensors.items()}

    @staticmethod
    def read(path: Path) -> Weights:
        path.stat()
        try:
            if path.suffix == ".npz":
                return Weights(str(path), dict(np.load(path)))
            if path.suffix == ".safetensors":
                from safetensors.numpy import load_file

                return Weights(str(path), load_file(path))
            import torch

            return Weights(str(path), torch.load(path, map_location="cpu", weights_only=True))
        except ModuleNotFoundError:
            raise
        except Exception as error:  # each reader has errors of its own
            raise ValueError(f"{path}: is no state dictionary: {str(error).splitlines()[:1]}") from error

    @staticmethod
    def download(url: str) -> Weights:
        import torch

        try:
            tensors = torch.hub.load_state_dict_from_url(
                url, map_location="cpu", check_hash="-" in Path(url).name, weights_only=True
            )
        except (OSError, RuntimeError) as error:
            raise OSError(
                f"cannot download {url} ({error}); fetch it elsewhere, and pass --weights"
            ) from error
        return Weights(url, tensors)

    def take(self, name: str) -> Array:
        if name not in self.arrays:
            raise ValueError(f"{self.source}: has no weight {name!r}, so it is of another network")
        return self.arrays.pop(name).astype(np.float64)

    def check_all_taken(self, *harmless_endings: str) -> None:
        for name in self.arrays:
            if not name.endswith(harmless_endings):
                raise ValueError(
                    f"{self.source}: has the unknown weight {name!r}, so it is of another network"
                )


class Graph:
    """Values are names. Any other input of a node becomes a constant, of float32 unless it holds integers."""

    images = "images"

    def __init__(self, weights: Weights) -> None:
        import onnx

        self.onnx: Any = onnx
        self.weights = weights
        self.model: Any = self.onnx.ModelProto(ir_version=IR_VERSION, opset_import=[{"version": OPSET}])
        self.model.graph.name = "features"
        self.model.graph.input.append(self._declare(self.images, ["N", 3, "H", "W"]))

    def _declare(self, name: str, shape: list[str | int]) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.onnx.TensorProto.FLOAT, shape)

    def constant(self, value: Any, dtype: type | None = None) -> str:
        array = np.asarray(value)
        array = array.astype(dtype or (np.int64 if array.dtype.kind == "i" else np.float32))
        name = f"c{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"v{len(self.model.graph.node)}"
        self.model.graph.node.append(self.onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def cast(self, value: str, dtype: type) -> str:
        return self("Cast", value, to=self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def output(self, name: str, value: str, size: int) -> None:
        self.model.graph.node.append(self.onnx.helper.make_node("Identity", [value], [name]))
        self.model.graph.output.append(self._declare(name, ["N", size]))

    def serialize(self, convention: str) -> bytes:
        self.onnx.helper.set_model_props(self.model, {"convention": convention})
        return bytes(self.model.SerializeToString())
