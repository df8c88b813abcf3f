"""The settings of a sampler for the C library, and the files and hub names that they may hold."""

import importlib.util
import os
import re
from collections.abc import Mapping
from ctypes import c_double
from pathlib import Path
from typing import Any

import numpy as np

from . import _arguments
from ._library import InputError, Numbers, Sampling

PATHS = ("scheduler", "guide_model", "decoder")
WORDS = ("preset", "sampler", "label_order")
COUNTS = ("steps", "guidance_channels")
LISTS = ("timesteps", "guidance", "guidance_interval", "churn_interval", "latent_scale", "latent_shift")
NAMES = (*PATHS, *WORDS, *COUNTS, *LISTS, "eta", "churn", "churn_noise")

HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+(?<!\.onnx)(?<!\.bin)(?<!\.json)", re.ASCII)
HUB_FILES = ["*.json", "*.safetensors"]


def _download(hub: Any, name: str) -> None:
    """The library refuses a text-to-image pipeline by its index, so its gigabytes of weights are left out."""
    index = Path(hub.snapshot_download(name, allow_patterns=["model_index.json"]), "model_index.json")
    if not (index.exists() and b'"text_encoder"' in index.read_bytes()):
        hub.snapshot_download(name, allow_patterns=HUB_FILES)


def locate(name: str | os.PathLike[str]) -> Path | str:
    """A path becomes absolute. A hub name stays as it is, and is downloaded unless the cache has it."""
    if not isinstance(name, str) or os.path.lexists(name) or not HUB_NAME.fullmatch(name):
        return Path(name).absolute()
    if importlib.util.find_spec("huggingface_hub"):
        hub = importlib.import_module("huggingface_hub")
        try:
            hub.snapshot_download(name, allow_patterns=HUB_FILES, local_files_only=True)
        except OSError:
            try:
                _download(hub, name)
            except OSError as error:
                raise InputError(
                    f"{name}: is no file or folder, and cannot be downloaded: {error}"
                ) from error
    return name


def settle(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are given, with their paths located."""
    for name in settings:
        if name not in NAMES:
            raise TypeError(f"Generator() got an unexpected keyword argument {name!r}")
    given = {name: value for name, value in settings.items() if value is not None}
    return given | {name: locate(given[name]) for name in PATHS if name in given}


def _field(name: str, value: Any) -> Any:
    if name in PATHS or name in WORDS:
        return os.fsencode(value)
    if name in COUNTS:
        if _arguments.whole(value, 2**31, name) == 0:
            raise InputError(f"{name}: found 0 (expected 1 or more)")
        return value
    if name == "churn_noise" and value == 0:  # which the library takes for none given
        raise InputError("churn_noise: found 0 (expected a factor near 1)")
    if name not in LISTS:
        return value
    values = np.asarray(value, np.float64).reshape(-1)
    if values.size == 0:
        raise InputError(f"{name}: found no numbers")
    return Numbers((c_double * values.size)(*values), values.size)


def to_struct(settings: Mapping[str, Any]) -> Sampling:
    return Sampling(**{name: _field(name, value) for name, value in settings.items()})
