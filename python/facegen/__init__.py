"""Images in bulk from a generator network, on the CPU or GPUs.

    generator = facegen.Generator()  # the bundled network; or the path of an ONNX file
    images = generator.sample(64)    # 64 x H x W x C, uint8

`facegen.torch` has a data set for training loops, and is imported when it is first used.
"""

import importlib
from types import ModuleType

from ._library import Error, InputError, library
from ._score import score
from .generator import Generator
from .images import Images

__all__ = ["Error", "Generator", "Images", "InputError", "score"]
__version__: str = library.facegen_version().decode()


def __getattr__(name: str) -> ModuleType:
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
