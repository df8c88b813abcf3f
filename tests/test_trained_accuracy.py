"""The promises of `exact` and `fast` on trained networks, against PyTorch in float64 on the same GPU."""

import copy
import json

import numpy as np
import pytest
from PIL import Image

from conftest import ROOT
from diffusers_models import diffusers, sample, torch
from sampler_models import generate
from test_diffusers_trained import UNET, download

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU"),
]

COUNT, SHAPE, STEPS = 64, (3, 32, 32), 50


@pytest.fixture(scope="module")
def unet():
    return diffusers.UNet2DModel.from_pretrained(download(UNET)).requires_grad_(False)


def trajectory(unet, dtype):
    """The state at each time, and the images. The solver computes in float64."""
    network, states = copy.deepcopy(unet).to("cuda", dtype), {}
    config = diffusers.DDPMScheduler.from_pretrained(download(UNET)).config

    def denoise(x, time):
        states[int(time[0])] = x
        return network(x.to("cuda", dtype), time.cuda()).sample.to("cpu", torch.float64)

    images = sample(diffusers.DDIMScheduler.from_config(config), denoise, SHAPE, count=COUNT, steps=STEPS)
    return states, images.permute(0, 2, 3, 1).numpy()


@pytest.fixture(scope="module")
def truth(unet):
    return trajectory(unet, torch.float64)


class Evaluation(torch.nn.Module):
    def __init__(self, unet):
        super().__init__()
        self.unet = unet

    def forward(self, x, t):
        return self.unet(x, t.flatten()).sample


@pytest.fixture(scope="module")
def exported(unet, tmp_path_factory):
    path = tmp_path_factory.mktemp("unet") / "unet.onnx"
    example = torch.zeros(1, *SHAPE), torch.zeros(1, 1)
    torch.onnx.export(Evaluation(unet).eval(), example, path, dynamo=False, input_names=["x", "t"])
    return path


@pytest.mark.parametrize("time", [0, 20, 500, 999])
def test_one_evaluation_of_its_own_state_keeps_the_promise(program, gpu, unet, truth, exported, time):
    states = truth[0][min(time, max(truth[0]))].float()  # the first state is pure noise
    np.save(program.folder / "states.npy", states)
    words = ["--latents", "states.npy", "--input", f"t={time}"]
    found = generate(program, exported, *words, count=COUNT, device=gpu)
    network = copy.deepcopy(unet).to("cuda", torch.float64)
    expected = network(states.cuda().double(), time).sample.permute(0, 2, 3, 1).cpu().numpy()
    error = np.abs(found - expected).max()
    print(f"t = {time}: largest error {error:.1e}")
    assert error <= 3e-4
    summary = program("generate", "--model", exported, *words, "--devices", gpu, "--discard", "--json")
    assert json.loads(summary.stdout)["images_remade"] == 0


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_whole_trajectories_stay_near_float64(program, gpu, unet, truth, precision):
    def median_error(images):
        return np.median(np.abs(images - truth[1]).reshape(COUNT, -1).max(1))

    words = ["--sampler", "ddim", "--steps", STEPS, "--precision", precision]
    error = median_error(generate(program, UNET, *words, count=COUNT, device=gpu))
    bound = 2e-4 if precision == "exact" else median_error(trajectory(unet, torch.float16)[1])
    print(f"{precision}: median of the images' largest errors {error:.1e}, bound {bound:.1e}")
    assert error <= bound


def test_no_image_of_an_ordinary_job_is_made_again(program, gpu):
    """Its first evaluations are all noise and its last are images, and the probe must have seen both."""
    words = ["--model", UNET, "--sampler", "ddim", "--steps", STEPS, "--count", 512, "--devices", gpu]
    assert json.loads(program("generate", *words, "--discard", "--json").stdout)["images_remade"] == 0


def crops_of_a_photograph(count, side):
    """As DINOv2 takes them, with their channels first."""
    random = np.random.default_rng(0)
    with Image.open(pytest.importorskip("matplotlib.cbook").get_sample_data("grace_hopper.jpg")) as picture:
        sizes = random.integers(side // 2, min(picture.size), count)
        corners = [random.integers(np.subtract(picture.size, size)) for size in sizes]
        boxes = [(*corner, *corner + size) for corner, size in zip(corners, sizes, strict=True)]
        crops = np.stack([picture.resize((side, side), box=box) for box in boxes]) / 255
    return np.float32((crops - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2).copy()


def test_a_trained_transformer_keeps_the_promise(program, gpu, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.syspath_prepend(ROOT / "scripts")
    evaluations = pytest.importorskip("peers.evaluations")
    network = evaluations.trained_dinov2(download("facebook/dinov2-small"))
    evaluations.export(network, evaluations.inputs_for("dinov2-s", 1), program.folder / "model.onnx")
    crops = crops_of_a_photograph(COUNT, 224)
    np.save(program.folder / "crops.npy", crops)
    found = generate(program, "model.onnx", "--latents", "crops.npy", count=COUNT, device=gpu)
    expected = network.double()(torch.from_numpy(crops).double()).permute(0, 2, 3, 1).numpy()
    error = np.abs(found - expected).max()
    print(f"DINOv2-small: largest error {error:.1e} in values of up to {np.abs(expected).max():.1f}")
    assert error <= 3e-4
