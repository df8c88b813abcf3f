"""python -m facegen.features: each convention's network against its tool's own, with seeded weights.

Most of these need PyTorch and the tools of tests/requirements-scores.txt.
"""

import sys

import numpy as np
import pytest
from PIL import Image

from conftest import Program
from feature_networks import random_images, resized, run_network, scores_of
from test_library import PACKAGE, import_package

facegen = import_package()
SMALL, LARGE = random_images(2, 1, (32, 32, 3)), random_images(1, 2, (330, 450, 3))


@pytest.fixture
def make(tmp_path):
    pytest.importorskip("onnx")
    return Program(
        [sys.executable, "-m", "facegen.features"], tmp_path, PACKAGE | {"XDG_CACHE_HOME": str(tmp_path)}
    )


def features_of(program, network, images):
    np.save(program.folder / "a.npy", images)
    words = ["score", "a.npy", "--features", network, "--save-features", "f.npy", "--devices", "cpu"]
    program(*words, env={"XDG_CACHE_HOME": str(program.folder)})
    return np.load(program.folder / "f.npy")


def as_tensor(images):
    return pytest.importorskip("torch").from_numpy(images).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def inception(tmp_path_factory):
    """torch-fidelity's network with seeded weights, and their file."""
    torch = pytest.importorskip("torch")
    module = pytest.importorskip("torch_fidelity.feature_extractor_inceptionv3")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "load_state_dict_from_url", lambda *_, **__: None)
        patch.setattr(torch.nn.Module, "load_state_dict", lambda *_, **__: None)
        network = module.FeatureExtractorInceptionV3("seeded", ["2048", "logits_unbiased"]).eval()
    torch.manual_seed(0)
    for name, tensor in network.state_dict().items():
        if tensor.ndim > 1:
            torch.nn.init.kaiming_normal_(tensor)
        elif tensor.ndim == 1:
            tensor.uniform_(*((0.8, 1.2) if name.endswith(("var", "weight")) else (-0.1, 0.1)))
    path = tmp_path_factory.mktemp("weights") / "inception.pth"
    torch.save(network.state_dict(), path)
    return network, path


def assert_close(found, expected):
    expected = np.asarray(expected).reshape(found.shape)
    np.testing.assert_allclose(found, expected, rtol=0, atol=3e-5 * abs(expected).max())


def test_adm_is_torch_fidelitys(program, make, inception, tmp_path):
    network, weights = inception
    make("adm", "--weights", weights)
    assert_close(features_of(program, "adm", LARGE), network(as_tensor(LARGE))[0])
    seen = []
    with network.Mixed_6d.branch1x1.register_forward_hook(lambda *call: seen.append(call[2])):
        features, logits = network(as_tensor(SMALL))
    assert_close(features_of(program, "adm", SMALL), features)
    path = tmp_path / "facegen/features/adm.onnx"
    assert_close(run_network(path, SMALL)[2], logits)
    scores = scores_of(
        program, "score", "a.npy", "--features", path, "--save-stats", "s.npz", "--devices", "cpu"
    )
    assert_close(np.load(tmp_path / "s.npz")["mu_s"], seen[0][:, :7].permute(0, 2, 3, 1).mean(0))
    assert scores["convention"] == "adm"


@pytest.mark.parametrize("convention", ["pytorch-fid", "clean-fid"])
def test_the_other_inceptions(program, make, inception, monkeypatch, convention):
    """clean-fid's own network is TorchScript with its weights inside, so pytorch-fid's stands in."""
    module = pytest.importorskip("pytorch_fid.inception")
    monkeypatch.setattr(module, "load_state_dict_from_url", lambda *_, **__: inception[0].state_dict())
    is_clean = convention == "clean-fid"
    network = module.InceptionV3(resize_input=not is_clean, normalize_input=not is_clean).eval()
    make(convention, "f.onnx", "--weights", inception[1])
    for images in SMALL[:1], LARGE:
        if is_clean:
            resize = pytest.importorskip("cleanfid.resize").build_resizer("clean")
            prepared = (as_tensor(resize(images[0])[None]) - 128) / 128
        else:
            prepared = as_tensor(images) / 255
        assert_close(features_of(program, "f.onnx", images), network(prepared)[0])


def test_dinov2_is_transformers_with_metas_positions(program, make, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=128, num_hidden_layers=2, num_attention_heads=2, image_size=518
    )
    network = transformers.Dinov2Model(config).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter.add_(0.05 * torch.randn_like(parameter))
    network.save_pretrained(tmp_path)
    make("dinov2", "f.onnx", "--weights", "model.safetensors")
    table = network.embeddings.position_embeddings
    grid = table[:, 1:].reshape(1, 37, 37, -1).permute(0, 3, 1, 2)
    grid = torch.nn.functional.interpolate(grid, scale_factor=16.1 / 37, mode="bicubic").flatten(2).mT
    network.embeddings.interpolate_pos_encoding = lambda *_: torch.cat([table[:, :1], grid], 1)
    for images in SMALL, LARGE:
        scaled = (
            np.stack([resized(Image.fromarray(image), (224, 224), Image.BICUBIC) for image in images]) / 255
        )
        prepared = as_tensor(np.float32((scaled - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]))
        np.testing.assert_allclose(
            features_of(program, "f.onnx", images), network(prepared).pooler_output, atol=1e-4
        )


@pytest.mark.parametrize("shape", [(32, 32), (224, 224), (256, 256), (500, 77), (1024, 1024)])
def test_dinov2s_resizing_gives_pillows_bytes(program, tmp_path, shape):
    pytest.importorskip("onnx")
    graph = facegen.features.Graph(None)
    x = facegen.features._dinov2.resize(graph)
    graph.output("bytes", graph("Flatten", graph("Slice", x, [0, 0], [1, 64], [1, 2])), 64 * 224)
    (tmp_path / "f.onnx").write_bytes(graph.serialize("resizing"))
    images = random_images(1, shape=(*shape, 3))
    expected = np.asarray(resized(Image.fromarray(images[0]), (224, 224), Image.BICUBIC))[:64, :, 0]
    np.testing.assert_array_equal(features_of(program, "f.onnx", images)[0], expected.ravel())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("adm --weights missing.pth", "missing.pth"),
        ("adm --weights torchvision.npz", "torchvision's Inception is another network"),
        ("dinov2 --weights torchvision.npz", "has no weight"),
        ("adm torchvision.npz", "must end in .onnx"),
    ],
)
def test_refusals(make, tmp_path, words, message):
    np.savez(tmp_path / "torchvision.npz", **{"fc.weight": np.zeros((1000, 2))})
    assert message in make(*words.split(), status=2).stderr
    assert not list(tmp_path.rglob("*.onnx"))
