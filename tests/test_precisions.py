"""What `exact` and `fast` promise, on whole generators, against PyTorch in float64 and float16."""

import copy

import numpy as np
import pytest

from conftest import ROOT

torch = pytest.importorskip("torch")

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU"),
]

COUNTS = {
    "sngan-32": 256,
    "stylegan2-64": 128,
    "biggan-64": 128,
    "biggan-128": 64,
    "stylegan2-256": 16,
    "stylegan2-1024": 4,
    "taesd-512": 8,
}
TORCH_BATCH = 4


def torch_images(net, inputs, dtype):
    net = copy.deepcopy(net).to("cuda", dtype)
    batches = zip(*(values.cuda().split(TORCH_BATCH) for values in inputs), strict=True)
    with torch.no_grad():
        images = [net(latents.to(dtype), *labels).double().cpu() for latents, *labels in batches]
    return torch.cat(images).permute(0, 2, 3, 1).numpy()


def check_promises(program, net, inputs):
    """The model is model.onnx, and the labels are the default ones."""
    np.save(program.folder / "z.npy", inputs[0].numpy())
    truth = torch_images(net, inputs, torch.float64)
    errors = {"float16": torch_images(net, inputs, torch.float16) - truth}
    for precision in ("exact", "fast"):
        options = ["--devices", 0, "--precision", precision, "--dtype", "float32", "--latents", "z.npy"]
        program("generate", "--model", "model.onnx", *options, "-o", f"{precision}.npy")
        errors[precision] = np.load(program.folder / f"{precision}.npy") - truth
    largest = {name: np.abs(values).max() for name, values in errors.items()}
    typical = {name: np.sqrt(np.square(values).mean()) for name, values in errors.items()}
    print(*(f"{name}: largest {largest[name]:.1e}, root mean square {typical[name]:.1e};" for name in errors))
    assert largest["exact"] <= 3e-4
    assert largest["fast"] <= largest["float16"]
    assert typical["fast"] <= typical["float16"]


@pytest.mark.parametrize("name", COUNTS)
def test_generator(program, monkeypatch, name):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from peers.generators import build, export, inputs_for

    net = build(name)
    export(net, program.folder / "model.onnx")
    check_promises(program, net, inputs_for(net, COUNTS[name]))


@pytest.mark.parametrize("name", ["stylegan2-faces", "biggan-faces"])
def test_trained_generator(program, shared, monkeypatch, name):
    pytest.importorskip("safetensors")
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.syspath_prepend(shared / "generators")
    from export import build

    from peers.generators import export, inputs_for

    net = build(name)
    export(net, program.folder / "model.onnx")
    check_promises(program, net, inputs_for(net, 256))
