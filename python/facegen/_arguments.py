"""Converts what callers pass to the types and layouts of the C library, or refuses it."""

import math
import operator
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._library import InputError
from ._memory import Memory, locate

Key = TypeVar("Key")


def choice(value: Key, choices: Mapping[Key, int], name: str) -> int:
    if value not in choices:
        raise InputError(f"{name}: found {value!r} (expected {' or '.join(map(repr, choices))})")
    return choices[value]


def whole(value: Any, end: int, name: str) -> int:
    """ctypes would wrap a number that is out of range."""
    number = operator.index(value)
    if not 0 <= number < end:
        raise InputError(f"{name}: found {number} (expected 0 to {end - 1})")
    return number


def dtype_name(dtype: Any) -> str:
    """Of a NumPy or PyTorch type, or its name."""
    return str(dtype)[len("torch.") :] if str(dtype).startswith("torch.") else str(np.dtype(dtype))


def _numbers(memory: Memory, name: str) -> NDArray[Any]:
    if memory.dtype.kind not in "fiub":
        raise TypeError(f"{name}: found {memory.dtype} (expected real numbers)")
    return memory.to_numpy()


def _float32(values: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # the library names a value that is not finite
        return np.require(values, np.float32, ["C_CONTIGUOUS", "ALIGNED"])


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)


def latents(given: Any, latent_shape: tuple[int, ...]) -> tuple[Memory, int]:
    """Contiguous float32, and the count. One latent may come without the batch's axis."""
    memory, size = locate(given, "latents"), math.prod(latent_shape)
    forms = _squeezed(latent_shape), _squeezed((size,))
    if memory.shape and _squeezed(memory.shape[1:]) in forms:
        count = memory.shape[0]
    elif memory.shape in (latent_shape, (size,)):
        count = 1
    else:
        sides = ", ".join(map(str, latent_shape))
        raise InputError(f"latents: found shape {memory.shape} (expected (N, {sides}))")
    if not (memory.on_gpu and memory.dtype == np.float32 and memory.is_contiguous):
        memory = locate(_float32(_numbers(memory, "latents")), "latents")
    return memory, count


def whole_numbers(given: Any, end: int, name: str) -> NDArray[np.uint32]:
    """One number or a list of them, from 0 and below `end`."""
    values = _numbers(locate(given, name), name)
    if _squeezed(values.shape[1:]):
        raise InputError(f"{name}: found shape {values.shape} (expected one whole number for each image)")
    exact = values.reshape(-1).astype(np.float64)
    wrong = np.flatnonzero(~((exact >= 0) & (exact < end) & (exact == np.floor(exact))))
    if wrong.size:
        found = values.reshape(-1)[wrong[0]]
        raise InputError(f"{name}[{wrong[0]}]: found {found} (expected a whole number from 0 to {end - 1})")
    return exact.astype(np.uint32).reshape(values.shape[:1])


def labels(given: Any, count: int, class_count: int) -> NDArray[np.uint32]:
    if class_count == 0:
        raise InputError("labels were given, but the model takes none")
    values = whole_numbers(given, class_count, "labels")
    if values.shape not in ((), (count,)):
        raise InputError(f"labels: found {len(values)} (expected {count}, one for each image, or one number)")
    return np.ascontiguousarray(np.broadcast_to(values, (count,)))


def input_rows(given: Any, count: int, size: int, name: str) -> NDArray[np.float32]:
    """One row for all images, or one for each."""
    values = _float32(_numbers(locate(given, name), name))
    if values.ndim == 0:
        return np.full((1, size), values)
    if values.size == size or (len(values) == count and values.size == count * size):
        return values.reshape(-1, size)
    raise InputError(
        f"{name}: found shape {values.shape} (expected a number, ({size},) or ({count}, {size}))"
    )


def out(given: Any, shape: tuple[int, ...], dtype: str | None) -> Memory:
    if not any(hasattr(given, protocol) for protocol in ("__dlpack__", "__cuda_array_interface__")):
        raise TypeError(f"out: found {type(given).__name__} (expected an array or a tensor)")
    if getattr(given, "requires_grad", False):
        raise InputError("out: requires gradients, which facegen does not compute")
    memory = locate(given, "out")
    expected = [dtype] if dtype else ["uint8", "float32"]
    if str(memory.dtype) not in expected:
        found = "bfloat16" if memory.is_bfloat16 else memory.dtype
        raise TypeError(f"out: found {found} (expected {' or '.join(expected)})")
    if memory.shape != shape:
        raise InputError(f"out: found shape {memory.shape} (expected {shape}, with the channels last)")
    if not memory.is_contiguous or not memory.writable:
        raise InputError("out: must be writable, and contiguous in C order")
    return memory
