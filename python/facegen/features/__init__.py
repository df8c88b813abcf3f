"""Makes the feature networks of `facegen score`, each with the resizing of the tool whose scores it gives.

    python -m facegen.features adm

A network takes N x 3 x H x W floats, which are an image's bytes. Making one needs the package `onnx`, and
PyTorch for weights in its format.
"""

import os
import tempfile
from pathlib import Path

from . import _dinov2, _inception
from ._graph import Graph, Weights

__all__ = ["CONVENTIONS", "cache_path", "make"]

CONVENTIONS = ("adm", "pytorch-fid", "clean-fid", "dinov2")


def cache_path(convention: str) -> Path:
    """Where `--features NAME` looks for the network."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "facegen", "features", f"{convention}.onnx")


def make(
    convention: str,
    path: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
) -> Path:
    """Writes the network to `path`, or to the cache, and returns where.

    `weights` is a state dictionary as .pth, .pt, .safetensors or .npz. Without it the official weights are
    downloaded.
    """
    if convention not in CONVENTIONS:
        raise ValueError(f"convention: found {convention!r} (expected one of {', '.join(CONVENTIONS)})")
    target = Path(path) if path else cache_path(convention)
    if target.suffix.lower() != ".onnx":
        raise ValueError(f"{target}: the name must end in .onnx (weights are given with --weights)")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".facegen-partial-", dir=target.parent) as folder:
        if convention == "dinov2":
            graph = Graph(Weights.read(Path(weights)) if weights else Weights.download(_dinov2.URL))
            _dinov2.build(graph)
        else:
            graph = Graph(Weights.read(Path(weights)) if weights else Weights.download(_inception.URL))
            _inception.build(graph, convention)
        partial = Path(folder, target.name)
        with partial.open("wb") as file:
            file.write(graph.serialize(convention))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    return target
