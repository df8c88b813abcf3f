"""The guide's recipes for the papers' networks, run on small stand-ins that have those networks' interfaces.

Each checkpoint also holds other weights than the averaged ones, which a recipe must not take.
"""

import functools
import pickle
import re
import sys
import types

import numpy as np
import pytest

from conftest import ROOT
from sampler_models import assert_close, generate, random_labels, start_noise
from test_library import import_package

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn, functional = torch.nn, torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Transformer(nn.Module):
    """Has patches of 2x2, a null class, and an output layer under the name that SiT's recipe looks at."""

    def __init__(self, input_size=32, num_classes=1000, learn_sigma=True, z_dims=None, **_):
        super().__init__()
        self.patches, self.labels = nn.Conv2d(4, 8, 2, 2), nn.Embedding(num_classes + 1, 8)
        self.final_layer = nn.ModuleDict({"linear": nn.Linear(8, 32 if learn_sigma and not z_dims else 16)})
        self.projects = bool(z_dims)

    def forward(self, x, t, y):
        if self.training:
            y = torch.where(torch.rand(len(y)) < 0.5, 1000, y)
        tokens = self.patches(x).permute(0, 2, 3, 1) + (self.labels(y) + t[:, None].cos())[:, None, None]
        output = functional.pixel_shuffle(self.final_layer["linear"](tokens.tanh()).permute(0, 3, 1, 2), 2)
        return (output, [tokens]) if self.projects else output


@functools.cache
def box_filter():
    return torch.as_tensor(np.full((1, 1, 2, 2), 0.25, np.float32))


class Preconditioned(nn.Module):
    """As EDM2 does, it keeps constants in a cache and gives its paddings as tuples of one."""

    img_resolution, img_channels = 8, 3

    def __init__(self, label_dim):
        super().__init__()
        self.label_dim = label_dim
        self.weight, self.table = nn.Parameter(torch.randn(3, 3, 3, 3) / 4), nn.Parameter(torch.randn(10, 3))

    def forward(self, x, sigma, class_labels=None):
        sigma, box = sigma.reshape(-1, 1, 1, 1), box_filter().tile([3, 1, 1, 1])
        y = functional.conv2d(x / (sigma**2 + 0.25).sqrt(), self.weight, padding=(1,))
        y = functional.conv2d(y, box, groups=3, stride=2, padding=(0,))
        y = y + (class_labels @ self.table)[:, :, None, None] if self.label_dim else y
        return functional.conv_transpose2d(y.tanh(), 4 * box, groups=3, stride=2, padding=(0,))


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    torch.manual_seed(0)
    box_filter.cache_clear()
    monkeypatch.chdir(tmp_path)
    models = types.SimpleNamespace(DiT_models={"DiT-XL/2": Transformer}, SiT_models={"SiT-XL/2": Transformer})
    monkeypatch.setitem(sys.modules, "models", models)
    monkeypatch.setitem(sys.modules, "models.sit", models)


def run_recipe(heading):
    page = (ROOT / "docs/guides/diffusion.md").read_text()
    exec(re.search(rf"^### {heading}\n.*?```python\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1], {})


@pytest.mark.parametrize(
    ("heading", "checkpoint", "settings", "time", "step"),
    [
        ("DiT", "DiT-XL-2-256x256.pt", {}, 0, lambda x, output: (x - 0.01 * output) / np.sqrt(1 - 1e-4)),
        ("SiT", "SiT-XL-2-256x256.pt", {"learn_sigma": False}, 0.25, lambda x, output: x + 0.75 * output),
        ("REPA", "last.pt", {"z_dims": [768]}, 0.75, lambda x, output: x - 0.75 * output),
    ],
    ids=["dit", "sit", "repa"],
)
def test_a_transformers_recipe(program, heading, checkpoint, settings, time, step):
    averaged, preset = Transformer(**settings).eval(), heading.lower()
    torch.save({"model": Transformer(**settings).state_dict(), "ema": averaged.state_dict()}, checkpoint)
    run_recipe(heading)
    x = start_noise(0, range(2), (4, 32, 32))
    output = averaged(
        torch.tensor(x), torch.full([2], float(time)), torch.tensor(random_labels(0, range(2), 1000))
    )
    output = (output[0] if averaged.projects else output)[:, :4].detach().numpy()
    words = ["--preset", preset, "--sampler", "euler", "--guidance", 1, "--timesteps", time]
    assert_close(generate(program, f"{preset}.onnx", *words), step(x, output), 1e-5)


@torch.no_grad()
def denoised_at_2(network):
    x, labels = (
        torch.tensor(start_noise(0, range(2), (3, 8, 8))),
        torch.eye(10)[random_labels(0, range(2), 10)],
    )
    return network(2 * x, torch.full([2], 2.0), labels)


@pytest.mark.parametrize(("preset", "classes"), [("edm", 0), ("edm2", 10)])
def test_edms_recipe(program, tmp_path, preset, classes):
    averaged = Preconditioned(classes).half()
    (tmp_path / "network.pkl").write_bytes(pickle.dumps({"net": Preconditioned(classes), "ema": averaged}))
    run_recipe("EDM and EDM2")
    found = generate(program, "edm.onnx", "--preset", preset, "--timesteps", 2)
    assert_close(found, denoised_at_2(averaged.float()), 1e-5)


def test_from_torch_takes_edm2():
    network = Preconditioned(10)
    generator = import_package().Generator.from_torch(
        network, (3, 8, 8), class_count=10, one_hot=True, preset="edm2", timesteps=2, devices="cpu"
    )
    assert_close(generator.sample(2, dtype="float32"), denoised_at_2(network), 1e-5)
