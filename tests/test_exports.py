"""Real exporters: the recipes of docs/your-model.md, run as printed there, and the training script."""

import importlib.util
import re
import sys

import numpy as np
import pytest

import course_network
from conftest import ROOT, Program
from onnx_models import assert_close, generate, inspect, onnx, runtime_output

PYTORCH_RECIPES = ["PyTorch", "PyTorch, older exporter"]

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters' own deprecations


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def keras():
    pytest.importorskip("tf2onnx")
    module = pytest.importorskip("tensorflow").keras
    module.utils.set_random_seed(0)
    return module


@pytest.fixture
def export(tmp_path, monkeypatch):
    """`export(heading, generator)` runs the recipe under that heading, with any (old, new) text replaced."""
    monkeypatch.chdir(tmp_path)

    def run(heading, generator, *changes):
        if heading == "PyTorch":
            pytest.importorskip("onnxscript")
        page = (ROOT / "docs/your-model.md").read_text()
        recipe = re.search(rf"^### {heading}\n.*?```python\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1]
        for old, new in changes:
            assert old in recipe
            recipe = recipe.replace(old, new)
        exec(recipe, {"generator": generator})
        return tmp_path / "generator.onnx"

    return run


def check_export(program, device, path, latent_shape, channels_first=True, label=None):
    """One image against ONNX Runtime. Returns the layers."""
    latent = np.random.default_rng(0).normal(size=(1, *latent_shape)).astype(np.float32)
    inputs = onnx.load(path).graph.input
    feeds = {inputs[0].name: latent} | ({} if label is None else {inputs[1].name: label})
    expected = runtime_output(path, **feeds)
    assert 0.05 < expected.std() < 0.9, "flat or saturated images would hide errors"
    assert_close(generate(program, path, latent, device=device, labels=label), expected, channels_first)
    return inspect(program, path, device=device)["layers"]


def assert_tuned(layers, device):
    """Every layer after the first is a stride-2 transposed convolution on the device's fast kernels."""
    assert [layer["kind"] for layer in layers] == ["dense"] + ["tconv"] * (len(layers) - 1)
    for layer in layers[1:]:
        assert re.search("scatter|winograd" if device == "cpu" else "sm90|mma", layer["kernel"]), layer


def settled(torch, generator, *inputs):
    """Gives batch norm the statistics of real activations, as training does."""
    with torch.no_grad():
        for module in generator.modules():
            module.momentum = None
        generator(*inputs)
    return generator


@pytest.mark.parametrize("recipe", PYTORCH_RECIPES)
def test_pytorch_tutorial_dcgan(program, device, torch, export, recipe):
    nn, layers = torch.nn, []
    for inputs, outputs, stride in [(100, 512, 1), (512, 256, 2), (256, 128, 2), (128, 64, 2)]:
        up = nn.ConvTranspose2d(inputs, outputs, 4, stride, stride - 1, bias=False)
        layers += [up, nn.BatchNorm2d(outputs), nn.ReLU(True)]
    generator = nn.Sequential(*layers, nn.ConvTranspose2d(64, 3, 4, 2, 1, bias=False), nn.Tanh())
    path = export(recipe, settled(torch, generator, torch.randn(8, 100, 1, 1)))
    found = check_export(program, device, path, (100, 1, 1))
    assert len(found) == 5
    assert_tuned(found, device)


@pytest.mark.parametrize("recipe", PYTORCH_RECIPES)
@pytest.mark.parametrize("encoding", ["embedding", "one-hot", "own layer"])
def test_pytorch_conditional_generator(program, torch, export, recipe, encoding):
    nn = torch.nn

    class Conditional(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(10, 10)
            self.dense = nn.Linear(110, 32 * 16)
            self.of_latent, self.of_label = nn.ConvTranspose2d(100, 24, 4), nn.ConvTranspose2d(10, 8, 4)
            self.body = nn.Sequential(
                *[
                    nn.BatchNorm2d(32),
                    nn.Upsample(scale_factor=2),
                    nn.utils.spectral_norm(nn.Conv2d(32, 16, 3, 1, 1)),
                ],
                *[nn.GroupNorm(4, 16), nn.ELU(), nn.Dropout(), nn.PixelShuffle(2), nn.InstanceNorm2d(4)],
                *[
                    nn.Upsample(size=21, mode="bilinear"),
                    nn.ReflectionPad2d(1),
                    nn.utils.weight_norm(nn.Conv2d(4, 3, 3)),
                ],
                nn.Tanh(),
            )

        def forward(self, latent, label):
            code = (
                self.embedding(label) if encoding == "embedding" else nn.functional.one_hot(label, 10).float()
            )
            if encoding != "own layer":
                return self.body(self.dense(torch.cat([latent, code], 1)).view(latent.size(0), 32, 4, 4))
            parts = [
                self.of_latent(latent[:, :, None, None]).relu(),
                self.of_label(code.view(-1, 10, 1, 1)).relu(),
            ]
            return self.body(torch.cat(parts, 1))

    generator = settled(torch, Conditional(), torch.randn(10, 100), torch.arange(10))
    path = export(recipe, generator, ("torch.randn(1, 100, 1, 1),", "torch.randn(1, 100), torch.tensor([0])"))
    check_export(program, "cpu", path, (100,), label=np.array([7]))


def keras_model(keras, inputs, steps, joined=None):
    """Applies the steps, and gives batch norm the statistics of real activations."""
    value = inputs if joined is None else joined
    for step in steps:
        value = step(value)
    model = keras.Model(inputs, value)
    random = np.random.default_rng(0)
    samples = [random.normal(size=(8, 100)), random.integers(10, size=(8, 1))]
    model(samples[0] if joined is None else samples, training=True)
    return model


def test_tensorflow_tutorial_dcgan(program, device, keras, export):
    layers = keras.layers
    steps = [
        layers.Dense(7 * 7 * 256, use_bias=False),
        layers.BatchNormalization(momentum=0),
        layers.LeakyReLU(),
    ]
    steps += [layers.Reshape((7, 7, 256))]
    for channels, stride in [(128, 1), (64, 2)]:
        steps += [layers.Conv2DTranspose(channels, 5, stride, "same", use_bias=False)]
        steps += [layers.BatchNormalization(momentum=0), layers.LeakyReLU()]
    steps += [layers.Conv2DTranspose(1, 5, 2, "same", use_bias=False, activation="tanh")]
    path = export("Keras on TensorFlow", keras_model(keras, keras.Input((100,)), steps))
    found = check_export(program, device, path, (100,), channels_first=False)
    assert len(found) == 4
    assert_tuned(found, device)


def test_keras_conditional_generator(program, keras, export):
    layers = keras.layers
    latent, label = keras.Input((100,)), keras.Input((1,))
    plane = layers.Reshape((7, 7, 1))(layers.Dense(49)(layers.Embedding(10, 50, "glorot_normal")(label)))
    maps = layers.Reshape((7, 7, 16))(layers.LeakyReLU(0.2)(layers.Dense(49 * 16)(latent)))
    steps = [layers.UpSampling2D(), layers.Conv2D(16, 3, padding="same", activation="selu")]
    steps += [layers.BatchNormalization(momentum=0), layers.UpSampling2D(interpolation="bilinear")]
    steps += [
        layers.ZeroPadding2D(1),
        layers.Conv2D(3, 4, activation="sigmoid"),
        layers.Cropping2D(((1, 2), (0, 1))),
    ]
    generator = keras_model(keras, [latent, label], steps, layers.Concatenate()([maps, plane]))
    two_inputs = [
        ('name="latent")]', 'name="latent"), tf.TensorSpec([None, 1], tf.float32, name="label")]'),
        ("latent: generator(latent,", "latent, label: generator([latent, label],"),
    ]
    path = export("Keras on TensorFlow", generator, *two_inputs)
    check_export(program, "cpu", path, (100,), channels_first=False, label=np.array([[7]], np.float32))


def test_training_script_writes_the_network_that_it_trained(program, torch, tmp_path):
    image = pytest.importorskip("PIL.Image")
    (tmp_path / "pictures").mkdir()
    for number, mode in enumerate(["RGB", "L", "RGBA"]):
        image.effect_noise((70 + 9 * number, 80), 50).convert(mode).save(tmp_path / f"pictures/{number}.PNG")
    script = ROOT / "scripts/train.py"
    Program([sys.executable, script], tmp_path)("pictures", "mine.bin", "--steps", 2, "--batch", 2)
    program("generate", "--model", "mine.bin", "--count", 2, "-o", "mine.npy")
    assert np.load(tmp_path / "mine.npy").std() > 5

    specification = importlib.util.spec_from_file_location("train", script)
    train = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(train)
    latents = torch.rand(4, 100) * 2 - 1
    generator = settled(torch, train.Generator(), latents).eval()
    (tmp_path / "mine.bin").write_bytes(generator.course_bytes())
    images = course_network.generate(course_network.read(tmp_path / "mine.bin"), latents.numpy())
    assert_close(images, generator(latents).detach().numpy(), tolerance=3e-5)
