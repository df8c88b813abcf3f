"""Finds the memory of any library's array, through NumPy, DLPack or the CUDA array interface."""

import contextlib
import ctypes
import math
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._library import ALL_STREAMS, check, library

DLPACK_HOST = (1, 3)  # pageable and pinned
DLPACK_GPU = (2, 13)  # CUDA, and CUDA's managed memory
DLPACK_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
LEGACY_STREAM = 1  # CUDA's default stream, as DLPack and the runtime both number it


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("type_code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_capsule_tensor = ctypes.PYFUNCTYPE(POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass
class Memory:
    """Where an array's elements lie."""

    owner: object  # keeps them alive
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None: C order
    dtype: np.dtype[Any]
    writable: bool = True
    is_bfloat16: bool = False  # which NumPy lacks, so `dtype` is uint16
    stream: int | None = None  # whose work must end before they are used; None in the host's memory
    gpu: int | None = None  # if known

    @property
    def on_gpu(self) -> bool:
        return self.stream is not None

    @property
    def is_contiguous(self) -> bool:
        if self.strides is None or 0 in self.shape:
            return True
        return all(
            side == 1 or stride == math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
            for axis, (side, stride) in enumerate(zip(self.shape, self.strides, strict=True))
        )

    def to_numpy(self) -> NDArray[Any]:
        """A NumPy array as it is, and any other as a copy."""
        if isinstance(self.owner, np.ndarray):
            return self.owner
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        low, size = 0, math.prod(self.shape) * self.dtype.itemsize
        if self.strides is not None:
            reaches = [(side - 1) * stride for side, stride in zip(self.shape, self.strides, strict=True)]
            low = sum(min(reach, 0) for reach in reaches)
            size = sum(map(abs, reaches)) + self.dtype.itemsize
        copy = np.empty(size, np.uint8)
        if self.on_gpu:
            check(library.facegen_copy_from_gpu(copy.ctypes.data, self.address + low, size, self.stream))
        else:
            ctypes.memmove(copy.ctypes.data, self.address + low, size)
        array: NDArray[Any] = np.ndarray(self.shape, self.dtype, copy.data, -low, self.strides)
        return (array.astype(np.uint32) << 16).view(np.float32) if self.is_bfloat16 else array


def _from_dlpack(array: Any, name: str) -> Memory:
    """The producer makes the stream that we name wait for its own."""
    device_type, device_id = array.__dlpack_device__()
    on_gpu = device_type in DLPACK_GPU
    if not on_gpu and device_type not in DLPACK_HOST:
        raise TypeError(f"{name}: lies on a device that is neither the CPU nor a CUDA GPU")
    capsule = array.__dlpack__(stream=LEGACY_STREAM) if on_gpu else array.__dlpack__()
    tensor = _capsule_tensor(capsule, b"dltensor").contents
    kind = DLPACK_TYPES.get(tensor.type_code)
    if kind is None or tensor.lanes != 1:
        raise TypeError(f"{name}: has a type that NumPy lacks; convert it to float32")
    dtype = np.dtype({"bfloat": "uint16", "bool": "bool"}.get(kind, f"{kind}{tensor.bits}"))
    strides = tensor.strides[: tensor.rank] if tensor.strides else None
    return Memory(
        owner=capsule,
        address=(tensor.data or 0) + tensor.byte_offset,
        shape=tuple(tensor.shape[: tensor.rank]),
        strides=None if strides is None else tuple(stride * dtype.itemsize for stride in strides),
        dtype=dtype,
        is_bfloat16=kind == "bfloat",
        stream=LEGACY_STREAM if on_gpu else None,
        gpu=device_id if on_gpu else None,
    )


def _from_cuda_interface(array: Any, name: str) -> Memory:
    """Older producers name no stream even if work is pending, so without one we wait for all."""
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"{name}: is a masked array")
    address, read_only = interface["data"]
    gpu = array.__dlpack_device__()[1] if hasattr(array, "__dlpack_device__") else None
    return Memory(
        owner=array,
        address=address,
        shape=tuple(interface["shape"]),
        strides=interface.get("strides"),
        dtype=np.dtype(interface["typestr"]),
        writable=not read_only,
        stream=interface.get("stream") or ALL_STREAMS,
        gpu=gpu,
    )


def locate(array: Any, name: str) -> Memory:
    """Anything but an array, such as a list, is first made one. `name` is for messages."""
    if np.ma.is_masked(array):
        raise TypeError(f"{name}: has masked values")
    if getattr(array, "requires_grad", False):
        array = array.detach()
    if not isinstance(array, np.ndarray):
        # PyTorch refuses DLPack for a tensor that is not on its current GPU.
        ignored = [BufferError] if hasattr(array, "__cuda_array_interface__") else []
        with contextlib.suppress(*ignored):
            if hasattr(array, "__dlpack__"):
                return _from_dlpack(array, name)
        if ignored:
            return _from_cuda_interface(array, name)
    host = np.asarray(array)
    return Memory(host, host.ctypes.data, host.shape, host.strides, host.dtype, host.flags.writeable)
