"""The promises of `exact` and `fast` on a trained UNet, against PyTorch in float64 on the same GPU."""

import copy

import numpy as np
import pytest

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


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_whole_trajectories_stay_near_float64(program, gpu, unet, truth, precision):
    def median_error(images):
        return np.median(np.abs(images - truth[1]).reshape(COUNT, -1).max(1))

    words = ["--sampler", "ddim", "--steps", STEPS, "--precision", precision]
    error = median_error(generate(program, UNET, *words, count=COUNT, device=gpu))
    bound = 2e-4 if precision == "exact" else median_error(trajectory(unet, torch.float16)[1])
    print(f"{precision}: median of the images' largest errors {error:.1e}, bound {bound:.1e}")
    assert error <= bound
