"""Every solver, and every key of its configuration, against diffusers."""

import json

import numpy as np
import pytest

from diffusers_models import SCHEDULERS, diffusers, sample, torch, unet
from sampler_models import assert_close, generate

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SHAPE = (3, 8, 8)
SMALL = {"block_out_channels": (8,), "down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
BETAS = {"beta_start": 0.0002, "beta_end": 0.01}
ALL = list(SCHEDULERS)
WITH_SIGMAS = ["euler", "heun", "dpm++2m"]
FLOW_SIGMAS = {"use_flow_sigmas": True, "prediction_type": "flow_prediction", "flow_shift": 3.0}
ENDS_WITH_NOISE = {"final_sigmas_type": "sigma_min"}

KEYS = [
    (ALL, {"prediction_type": "v_prediction"}),
    (["ddpm", "ddim", "euler", "heun", "dpm++2m"], {"prediction_type": "sample"}),
    (ALL, {"beta_schedule": "scaled_linear"}),
    # At the last time of this schedule sigma is 20,000, where diffusers' float32 loses three digits.
    (
        ALL,
        {
            "beta_schedule": "squaredcos_cap_v2",
            "prediction_type": "v_prediction",
            "timestep_spacing": "leading",
        },
    ),
    (["ddpm"], {"beta_schedule": "sigmoid"}),
    (["ddpm"], {"beta_schedule": "laplace"}),
    (["heun"], {"beta_schedule": "exp"}),
    (ALL, {"num_train_timesteps": 40, "trained_betas": np.linspace(0.01, 0.2, 40).tolist()}),
    (
        ALL,
        {"rescale_betas_zero_snr": True, "prediction_type": "v_prediction", "timestep_spacing": "trailing"},
    ),
    (ALL, {"timestep_spacing": "leading", "steps_offset": 3}),
    (ALL, {"clip_sample": True, "clip_sample_range": 1.5}),
    (["ddpm", "ddim"], {"clip_sample": False}),
    (ALL, {"thresholding": True}),
    (
        ["ddpm", "ddim", "dpm++2m"],
        {"thresholding": True, "sample_max_value": 40, "dynamic_thresholding_ratio": 0.9},
    ),
    (["ddim"], {"thresholding": True, "sample_max_value": 2.5}),
    (["ddim"], {"thresholding": True, "sample_max_value": 1000, "dynamic_thresholding_ratio": 1.0}),
    (["ddpm"], {"variance_type": "fixed_small_log"}),
    (["ddpm"], {"variance_type": "fixed_large"}),
    (["ddpm"], {"variance_type": "fixed_large", "timestep_spacing": "trailing"}),
    (["ddim"], {"set_alpha_to_one": False}),
    (WITH_SIGMAS, {"use_karras_sigmas": True}),
    (WITH_SIGMAS, {"use_karras_sigmas": True, "timestep_spacing": "leading"}),
    (WITH_SIGMAS, {"use_karras_sigmas": True, "sigma_min": 0.1, "sigma_max": 8.0}),
    (WITH_SIGMAS, {"use_exponential_sigmas": True}),
    (["dpm++2m"], {"use_karras_sigmas": True, "beta_schedule": "squaredcos_cap_v2", "sigma_max": 9.0}),
    (["euler", "dpm++2m"], ENDS_WITH_NOISE),
    (["euler"], {"timestep_type": "continuous", "prediction_type": "v_prediction"}),
    (["dpm++2m"], {"use_lu_lambdas": True}),
    (["dpm++2m"], FLOW_SIGMAS),
    (["dpm++2m"], {"lambda_min_clipped": -2.0}),
    (["dpm++2m"], {"lambda_min_clipped": -1.0, "timestep_spacing": "trailing"}),
    (["dpm++2m"], {"solver_order": 1}),
    (["dpm++2m"], {"solver_type": "heun"}),
    (["dpm++2m"], ENDS_WITH_NOISE | {"solver_type": "bh2", "algorithm_type": "deis"}),
    (["dpm++2m"], {"algorithm_type": "sde-dpmsolver++"}),
    (["dpm++2m"], {"algorithm_type": "sde-dpmsolver++", "solver_type": "heun"}),
    (["dpm++2m"], ENDS_WITH_NOISE | {"lower_order_final": False}),
    (["dpm++2m"], ENDS_WITH_NOISE | {"lower_order_final": False, "euler_at_final": True}),
]


def saved_unet(tmp_path_factory, **changes):
    network, folder = unet(**SMALL, mid_block_type=None, **changes), tmp_path_factory.mktemp("unet")
    network.save_pretrained(folder)
    return folder, lambda x, time: network(x, time).sample


@pytest.fixture(scope="module")
def denoiser(tmp_path_factory):
    return saved_unet(tmp_path_factory)


def compare(
    program, denoiser, sampler, config, steps, *words, kind=None, device="cpu", tolerance=1e-4, **call
):
    """The file names another class than the sampler's, as a pipeline's does."""
    folder, denoise = denoiser
    config = {"_class_name": kind or "DDPMScheduler"} | config
    (program.folder / "scheduler.json").write_text(json.dumps(config))
    scheduler = getattr(diffusers, kind or SCHEDULERS[sampler]).from_config(config)
    words = [*words, *(["--sampler", sampler] if sampler else []), *(["--steps", steps] if steps else [])]
    found = generate(program, folder, "--scheduler", "scheduler.json", "--seed", 5, *words, device=device)
    assert_close(found, sample(scheduler, denoise, SHAPE, steps=steps, seed=5, **call), tolerance)


@pytest.mark.parametrize("steps", [7, 13])
@pytest.mark.parametrize("spacing", ["leading", "linspace", "trailing"])
@pytest.mark.parametrize("sampler", ALL)
def test_spacings(program, denoiser, sampler, spacing, steps):
    compare(program, denoiser, sampler, BETAS | {"timestep_spacing": spacing}, steps)


@pytest.mark.parametrize("sampler", ALL)
def test_each_class_has_its_own_defaults(program, denoiser, sampler, device):
    """DDIM's defaults magnify this untrained network's roundings so much that two float32 programs differ by
    1e-4. So that the solver is what is tested, that case computes in float32 on a GPU too."""
    words, tolerance = (["--precision", "fp32"], 3e-4) if sampler == "ddim" else ([], 1e-4)
    compare(
        program, denoiser, None, {}, 16, *words, kind=SCHEDULERS[sampler], device=device, tolerance=tolerance
    )


@pytest.mark.parametrize("sampler", ALL)
def test_one_step(program, denoiser, sampler):
    compare(program, denoiser, sampler, BETAS | {"timestep_spacing": "trailing"}, 1)


@pytest.mark.parametrize(
    ("sampler", "keys"),
    [
        pytest.param(name, keys, id=f"{name}-{number}-{'-'.join(keys)}")
        for number, (names, keys) in enumerate(KEYS)
        for name in names
    ],
)
def test_keys(program, denoiser, sampler, keys):
    compare(program, denoiser, sampler, BETAS | keys, 7)


def test_dynamic_thresholding_on_each_device(program, denoiser, device):
    compare(
        program, denoiser, "ddpm", BETAS | {"thresholding": True, "sample_max_value": 9}, 5, device=device
    )


@pytest.mark.parametrize("eta", [0.4, 1.0])
def test_eta(program, denoiser, eta):
    compare(program, denoiser, "ddim", BETAS, 7, "--eta", eta, eta=eta)


@pytest.mark.parametrize("spacing", ["leading", "trailing"])
def test_learned_range(program, tmp_path_factory, spacing, device):
    config = BETAS | {"variance_type": "learned_range", "timestep_spacing": spacing}
    compare(program, saved_unet(tmp_path_factory, out_channels=6), "ddpm", config, 7, device=device)


def test_learned_variance(program, tmp_path):
    network = unet(**SMALL, out_channels=6)
    network.conv_out.bias[3:] += 5  # a variance is positive
    network.save_pretrained(tmp_path / "unet")
    denoiser = tmp_path / "unet", lambda x, time: network(x, time).sample
    compare(program, denoiser, "ddpm", BETAS | {"variance_type": "learned"}, 7)


@pytest.mark.parametrize("sampler", ["ddpm", "euler", "heun", "dpm++2m"])
def test_given_times(program, denoiser, sampler):
    compare(
        program, denoiser, sampler, BETAS, None, "--timesteps", "870,500,90,3", timesteps=[870, 500, 90, 3]
    )


def test_ddim_steps_from_each_given_time_to_the_next(program, denoiser):
    (program.folder / "s.json").write_text(json.dumps({"_class_name": "DDIMScheduler", "clip_sample": False}))
    found = generate(program, denoiser[0], "--scheduler", "s.json", "--timesteps", "870,500,90,3")
    euler = diffusers.EulerDiscreteScheduler(timestep_spacing="leading")
    assert_close(found, sample(euler, denoiser[1], SHAPE, timesteps=[870, 500, 90, 3]))


@pytest.mark.parametrize("steps", [7, 13])
@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("Euler", {}),
        ("Euler", {"shift": 3.0}),
        ("Euler", {"shift": 2.0, "shift_terminal": 0.1, "num_train_timesteps": 100}),
        ("Euler", {"shift": 2.0, "invert_sigmas": True}),
        ("Euler", {"shift": 2.0, "stochastic_sampling": True}),
        ("Euler", {"use_karras_sigmas": True}),
        ("Euler", {"use_exponential_sigmas": True}),
        ("Heun", {"shift": 3.0}),
    ],
    ids=str,
)
def test_flow_matching(program, denoiser, kind, keys, steps):
    compare(program, denoiser, None, keys, steps, kind=f"FlowMatch{kind}DiscreteScheduler")


@pytest.mark.parametrize("kind", ["PNDMScheduler", "UniPCMultistepScheduler", "DPMSolverMultistepScheduler"])
def test_another_class_lends_the_configuration_that_it_saved(program, denoiser, kind):
    getattr(diffusers, kind)(**BETAS).save_pretrained(program.folder)
    found = generate(
        program, denoiser[0], "--scheduler", "scheduler_config.json", "--sampler", "ddim", "--steps", 7
    )
    lender = getattr(diffusers, kind).from_pretrained(program.folder)
    with torch.no_grad():
        assert_close(
            found, sample(diffusers.DDIMScheduler.from_config(lender.config), denoiser[1], SHAPE, steps=7)
        )
