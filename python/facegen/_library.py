"""facegen.h in ctypes, which releases the GIL during every call."""

import ctypes
import importlib.util
import os
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

BAD_INPUT = 2
MAX_AXES = 8
ALL_STREAMS = -1
PRECISIONS = {"exact": 0, "fast": 1, "fp32": 2}
PIXEL_TYPES = {"uint8": 0, "float32": 1}
DISTRIBUTIONS = {None: -1, "uniform": 0, "normal": 1, "truncated": 2}


class Error(RuntimeError):
    """A failure at run time, such as a GPU that cannot be used."""


class InputError(Error, ValueError):
    """A model or an argument that facegen refuses. The generator stays usable."""


class _Sized(ctypes.Structure):
    def __init__(self, **fields: Any) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


class Numbers(ctypes.Structure):
    _fields_ = (("values", POINTER(c_double)), ("count", c_size_t))


class Sampling(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("scheduler", c_char_p),
        ("preset", c_char_p),
        ("sampler", c_char_p),
        ("steps", c_int),
        ("guidance_channels", c_int),
        ("timesteps", Numbers),
        ("eta", c_double),
        ("guidance", Numbers),
        ("guidance_interval", Numbers),
        ("guide_model", c_char_p),
        ("label_order", c_char_p),
        ("decoder", c_char_p),
        ("latent_scale", Numbers),
        ("latent_shift", Numbers),
        ("churn", c_double),
        ("churn_noise", c_double),
        ("churn_interval", Numbers),
    )


class ModelOptions(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("output_name", c_char_p),
        ("latent_rank", c_int),
        ("latent_shape", c_int * MAX_AXES),
        ("input_count", c_int),
        ("input_names", POINTER(c_char_p)),
        ("class_count", c_int64),
        ("sampling", POINTER(Sampling)),
    )


class EngineOptions(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("devices", c_char_p),
        ("precision", c_int),
        ("pixel_type", c_int),
        ("batch", c_int),
        ("threads", c_int),
    )


class Input(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("values", c_void_p), ("row_count", c_size_t))


class ProgressOfCall(ctypes.Structure):
    _fields_ = (("done", c_double), ("total", c_double))


class Request(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("count", c_size_t),
        ("latents", c_void_p),
        ("seeds", c_void_p),
        ("seed", c_uint64),
        ("first", c_uint64),
        ("distribution", c_int),
        ("truncate", c_float),
        ("labels", c_void_p),
        ("inputs", POINTER(Input)),
        ("input_count", c_int),
        ("images", c_void_p),
        ("images_bytes", c_size_t),
        ("latents_on_gpu", c_int),
        ("images_on_gpu", c_int),
        ("stream", c_void_p),
        ("stop", POINTER(c_int)),
        ("progress", POINTER(ProgressOfCall)),
    )


class ImagesToWrite(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("pixels", c_void_p),
        ("count", c_size_t),
        ("pixel_type", c_int),
        ("height", c_int),
        ("width", c_int),
        ("channels", c_int),
        ("labels", c_void_p),
        ("class_count", c_int),
        ("first", c_uint64),
        ("class_names", POINTER(c_char_p)),
    )


class ScoreOptions(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("samples", c_char_p),
        ("reference", c_char_p),
        ("reference_is_added", c_int),
        ("crop", c_int),
        ("features", c_char_p),
        ("metrics", c_char_p),
        ("save_stats", c_char_p),
        ("save_features", c_char_p),
        ("devices", c_char_p),
        ("precision", c_int),
        ("batch", c_int),
        ("threads", c_int),
        ("stop", POINTER(c_int)),
        ("progress", POINTER(ProgressOfCall)),
    )


def check(status: int) -> None:
    if status != 0:
        message = library.facegen_last_error().decode(errors="replace")
        raise InputError(message) if status == BAD_INPUT else Error(message)


def _find_library() -> str:
    """The one that pip built, unless FACEGEN_LIBRARY names another."""
    built = importlib.util.find_spec("._libfacegen", __package__)
    path = os.environ.get("FACEGEN_LIBRARY") or (built and built.origin)
    if not path:
        raise ImportError("libfacegen has not been built: run `pip install .`, or set FACEGEN_LIBRARY")
    return path


library = ctypes.CDLL(_find_library())

for _name, _result, _arguments in [
    ("version", c_char_p, []),
    ("last_error", c_char_p, []),
    ("model_load_with", c_int, [c_char_p, POINTER(ModelOptions), POINTER(c_void_p)]),
    ("model_free", None, [c_void_p]),
    ("model_set_range", c_int, [c_void_p, c_float, c_float]),
    ("model_set_image_shape", c_int, [c_void_p, c_int, c_int, c_int]),
    ("model_class_count", c_int, [c_void_p]),
    ("model_class_name", c_char_p, [c_void_p, c_int]),
    ("model_height", c_int, [c_void_p]),
    ("model_width", c_int, [c_void_p]),
    ("model_channels", c_int, [c_void_p]),
    ("model_latent_shape", c_int, [c_void_p, POINTER(c_int)]),
    ("model_range", c_int, [c_void_p, POINTER(c_float), POINTER(c_float), POINTER(c_int)]),
    ("model_sampling", c_char_p, [c_void_p]),
    ("model_input", c_char_p, [c_void_p, c_int, POINTER(c_int)]),
    ("model_note", c_char_p, [c_void_p, c_int, POINTER(c_int)]),
    ("engine_open_with", c_int, [c_void_p, POINTER(EngineOptions), POINTER(c_void_p)]),
    ("engine_batch", c_size_t, [c_void_p]),
    ("engine_close", None, [c_void_p]),
    ("check", c_int, [c_void_p, POINTER(Request)]),
    ("run", c_int, [c_void_p, POINTER(Request)]),
    ("latents", c_int, [c_void_p, POINTER(Request), c_void_p]),
    ("labels", c_int, [c_void_p, POINTER(Request), c_void_p]),
    ("write", c_int, [c_char_p, POINTER(ImagesToWrite)]),
    ("scorer_open", c_int, [POINTER(ScoreOptions), POINTER(c_void_p)]),
    ("scorer_add", c_int, [c_void_p, c_int, POINTER(ImagesToWrite)]),
    ("scorer_finish", c_int, [c_void_p, POINTER(c_char_p)]),
    ("scorer_close", None, [c_void_p]),
    ("copy_from_gpu", c_int, [c_void_p, c_void_p, c_size_t, c_void_p]),
]:
    _function = getattr(library, f"facegen_{_name}")
    _function.restype, _function.argtypes = _result, _arguments
