"""A batch of images: a NumPy array that has its labels, shows in a notebook, and can be written."""

import os
import tempfile
from collections.abc import Sequence
from ctypes import c_char_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments
from ._library import PIXEL_TYPES, ImagesToWrite, InputError, check, library

SHOWN_IMAGES = 64
SHOWN_PIXELS = 2048 * 2048


class Images(np.ndarray[Any, Any]):
    """N x H x W x C. A choice such as `images[:8]` keeps its labels. Arithmetic gives plain arrays."""

    labels: NDArray[np.int64] | None = None  # None: the model takes none
    class_count: int = 0
    class_names: Sequence[str] = ()  # empty, or one for each class

    def __getitem__(self, key: Any) -> Any:
        chosen = super().__getitem__(key)
        if not isinstance(chosen, Images):
            return chosen
        if isinstance(key, tuple) or chosen.ndim != 4 or (not isinstance(key, slice) and np.ndim(key) != 1):
            return np.asarray(chosen)
        labels = None if self.labels is None else self.labels[key]
        return with_labels(chosen, labels, self.class_count, self.class_names)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return with_labels, (np.asarray(self), self.labels, self.class_count, self.class_names)

    def copy(self, order: Any = "C") -> "Images":
        labels = None if self.labels is None else self.labels.copy()
        return with_labels(np.asarray(self).copy(order), labels, self.class_count, self.class_names)

    def __copy__(self) -> "Images":
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> "Images":
        return self.copy("K")

    def save(self, path: str | os.PathLike[str], first: int = 0) -> None:
        """Writes them as `facegen generate -o path` does. Files in a folder or archive count from `first`."""
        if self.ndim != 4 or str(self.dtype) not in PIXEL_TYPES:
            raise InputError(
                f"found {self.dtype} of shape {self.shape} (expected uint8 or float32, N x H x W x C)"
            )
        if self.labels is not None and len(self.labels) != len(self):
            raise InputError(f"labels: found {len(self.labels)} (expected {len(self)}, one for each image)")
        names = [str(name).encode() for name in self.class_names]
        if len(names) not in (0, self.class_count):
            raise InputError(
                f"class_names: found {len(names)} (expected {self.class_count}, one for each class)"
            )
        pixels = np.ascontiguousarray(self)
        labels = None if self.labels is None else np.ascontiguousarray(self.labels, np.int32)
        count, height, width, channels = self.shape
        images = ImagesToWrite(
            pixels=pixels.ctypes.data, pixel_type=PIXEL_TYPES[str(self.dtype)],
            count=count, height=height, width=width, channels=channels,
            labels=None if labels is None else labels.ctypes.data, class_count=self.class_count,
            first=_arguments.whole(first, 2**63, "first"),
            class_names=(c_char_p * len(names))(*names) if names else None,
        )  # fmt: skip
        check(library.facegen_write(os.fsencode(path), images))

    def _repr_png_(self) -> bytes | None:
        """A sheet of the first images. A notebook shows anything else as text."""
        if self.ndim != 4 or self.dtype != np.uint8 or self.size == 0 or self.shape[3] > 4:
            return None
        fitting = SHOWN_PIXELS // (self.shape[1] * self.shape[2])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "sheet.png")
            self[: max(1, min(SHOWN_IMAGES, fitting))].save(path)
            return path.read_bytes()


def with_labels(
    array: NDArray[Any], labels: NDArray[np.int64] | None, class_count: int, class_names: Sequence[str]
) -> Images:
    images = array.view(Images)
    images.labels, images.class_count, images.class_names = labels, class_count, class_names
    return images
