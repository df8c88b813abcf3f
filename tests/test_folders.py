"""What the reader of diffusers' folders refuses, and how it finds a hub name. It needs no diffusers."""

import json

import numpy as np
import pytest

from sampler_models import generate
from small_folders import WEIGHTS, autoencoder, dit, safetensors_bytes, save_network, save_pipeline

INDEX, CONFIG, SCHEDULER = "model_index.json", "unet/config.json", "scheduler/scheduler_config.json"
BIAS = "conv_in.bias"
CACHE_VARIABLES = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"]


@pytest.fixture
def tensors(tmp_path):
    return save_pipeline(tmp_path / "m")


def edit(path, keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize(
    ("file", "keys", "words", "message"),
    [
        (
            INDEX,
            {"_class_name": "StableDiffusionPipeline", "tokenizer": ["a", "b"]},
            "",
            "a text-to-image pipeline",
        ),
        (
            INDEX,
            {"_class_name": "PNDMPipeline"},
            "",
            "'PNDMPipeline' is a pipeline that facegen does not implement",
        ),
        (INDEX, {"_class_name": ["my_code", "Mine"]}, "", "one of diffusers' own classes"),
        (INDEX, {"unet": ["my_unet", "UNet2DModel"]}, "", "its 'unet' is none of diffusers' own classes"),
        (INDEX, {"refiner": ["diffusers", "UNet2DModel"]}, "", "the key 'refiner' is unknown"),
        (CONFIG, {"_class_name": "UNet2DConditionModel"}, "", "its class is 'UNet2DConditionModel'"),
        (CONFIG, {"use_rope": True}, "", "the key 'use_rope' is unknown for UNet2DModel"),
        (CONFIG, {"time_embedding_type": "fourier"}, "", "'time_embedding_type' is \"fourier\""),
        (
            CONFIG,
            {"down_block_types": ["SkipDownBlock2D"]},
            "",
            "'down_block_types' is [\"SkipDownBlock2D\"]",
        ),
        (CONFIG, {"class_embed_type": "identity"}, "", "'class_embed_type' is \"identity\""),
        (CONFIG, {"flip_sin_to_cos": "no"}, "", "expected true or false"),
        (CONFIG, {"layers_per_block": 1.5}, "", "expected a whole number from 1 to 256"),
        (CONFIG, {"block_out_channels": [2, 2]}, "", "have 2, 1 and 1 entries"),
        (CONFIG, {"block_out_channels": [2] * 13}, "", "expected 1 to 12 whole numbers"),
        (CONFIG, {"sample_size": None}, "", "from 'sample_size' or --latent-shape"),
        (CONFIG, {"norm_num_groups": 3}, "", "2 channels do not divide into 3 groups"),
        (CONFIG, {"layers_per_block": 2}, "", "the weight 'down_blocks.0.resnets.1.norm1.weight' is missing"),
        (
            CONFIG,
            {"add_attention": False},
            "",
            "the weight 'mid_block.attentions.0.group_norm.bias' has no place",
        ),
        (CONFIG, {"in_channels": 4}, "", "'conv_in.weight' has shape [2, 3, 3, 3] (expected [2, 4, 3, 3]"),
        (SCHEDULER, {"snr_shift": 2}, "", "the key 'snr_shift' is unknown"),
        (SCHEDULER, {"_class_name": "ScoreSdeVeScheduler"}, "--sampler ddim", "is 'ScoreSdeVeScheduler'"),
        (SCHEDULER, {"_class_name": "PNDMScheduler"}, "", "choose another solver with --sampler"),
        (
            SCHEDULER,
            {"_class_name": "FlowMatchEulerDiscreteScheduler"},
            "--sampler ddim",
            "is for a flow model",
        ),
        (
            SCHEDULER,
            {"_class_name": "FlowMatchEulerDiscreteScheduler", "use_dynamic_shifting": True},
            "",
            "'use_dynamic_shifting' is true",
        ),
        (SCHEDULER, {}, "--sampler euler-maruyama", "needs a flow model"),
        (SCHEDULER, {"steps_offset": 1}, "", "step 1 of 1000 has the time 1000"),
        (SCHEDULER, {}, "--steps 1001", "expected them to fall"),
        (SCHEDULER, {"rescale_betas_zero_snr": True}, "", "step 1 of the schedule divides by zero"),
        (SCHEDULER, {"trained_betas": [0.1, 0.2]}, "", "'trained_betas' has 2 entries"),
        (SCHEDULER, {"variance_type": "fixed_large_log"}, "", "'variance_type' is \"fixed_large_log\""),
        (SCHEDULER, {"variance_type": "learned_range"}, "", "takes a learned variance"),
        (SCHEDULER, {"prediction_type": "flow_prediction"}, "", "'prediction_type' is \"flow_prediction\""),
        (SCHEDULER, {"predict_epsilon": False}, "", "the old key 'predict_epsilon'"),
        (SCHEDULER, {"use_beta_sigmas": True}, "--sampler euler", "'use_beta_sigmas' is true"),
        (SCHEDULER, {"solver_order": 3}, "--sampler dpm++2m --steps 9", "'solver_order' is 3"),
        (
            SCHEDULER,
            {"use_karras_sigmas": True},
            "--sampler heun --timesteps 9,5",
            "cannot be used with --timesteps",
        ),
    ],
)
def test_a_configuration_that_could_give_wrong_images_is_refused(
    program, tmp_path, tensors, file, keys, words, message
):
    edit(tmp_path / "m" / file, keys)
    assert message in program.fails("inspect", "m", *words.split())


def test_harmless_keys_and_a_byte_order_mark_change_nothing(program, tmp_path, tensors):
    expected = generate(program, "m", "--steps", 3)
    edit(tmp_path / "m" / CONFIG, {"_name_or_path": "a/b", "dropout": 0.1})
    edit(
        tmp_path / "m" / SCHEDULER, {"skip_prk_steps": True, "solver_order": 3, "lambda_min_clipped": -np.inf}
    )
    (tmp_path / "m" / INDEX).write_bytes(b"\xef\xbb\xbf" + (tmp_path / "m" / INDEX).read_bytes() + b"\r\n")
    assert np.array_equal(generate(program, "m/", "--steps", 3), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wider_weights_of_the_same_values_give_the_same_images(program, tmp_path, tensors, dtype):
    expected = generate(program, "m", "--steps", 3)
    (tmp_path / "m/unet" / WEIGHTS).write_bytes(
        safetensors_bytes({name: dtype(values) for name, values in tensors.items()})
    )
    assert np.allclose(generate(program, "m", "--steps", 3), expected, atol=1e-5)


def test_float64_weights_are_checked_as_float64(program, tmp_path, tensors):
    """The last 16 bits of the finite number would be infinity in bfloat16."""
    weights = tmp_path / "m/unet" / WEIGHTS
    weights.write_bytes(safetensors_bytes(tensors | {BIAS: np.float64([1 + 0x7F80 / 2**52, 1])}))
    program("inspect", "m")
    weights.write_bytes(safetensors_bytes(tensors | {BIAS: np.float64([1, np.inf])}))
    assert f"'{BIAS}' holds NaN" in program.fails("inspect", "m")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors: safetensors_bytes(tensors)[:-1], "is it truncated?"),
        (lambda tensors: safetensors_bytes(tensors)[:99], "ends within its safetensors header"),
        (lambda _: b"", "is no safetensors file"),
        (lambda _: (10**8 + 1).to_bytes(8, "little") + b"{}", "of up to 100 MB"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (
            lambda tensors: safetensors_bytes(tensors, lambda header: header[BIAS].update(shape=[3])),
            "do not fit its shape",
        ),
        (
            lambda tensors: safetensors_bytes(tensors, lambda header: header[BIAS].update(shape=[1] * 9)),
            "at most 8 axes",
        ),
        (
            lambda tensors: safetensors_bytes(tensors, lambda header: header[BIAS].update(dtype="F8_E4M3")),
            "has the type F8_E4M3",
        ),
        (lambda tensors: safetensors_bytes(tensors | {BIAS: np.float32([1, np.nan])}), f"'{BIAS}' holds NaN"),
        (lambda tensors: safetensors_bytes(tensors | {"lora.up": np.float32([1])}), "'lora.up' has no place"),
        (lambda tensors: safetensors_bytes(tensors | {"x" * 255: np.float32([1])}), "at most 254 bytes"),
    ],
)
def test_damaged_weights_are_refused(program, tmp_path, tensors, damage, message):
    (tmp_path / "m/unet" / WEIGHTS).write_bytes(damage(tensors))
    assert message in program.fails("inspect", "m")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("diffusion_pytorch_model.bin", "", "these weights are a Python pickle"),
        ("README.md", "", "holds no weights"),
        (f"{WEIGHTS}.index.json", '{"weight_map": {"a": "../other"}}', "a file in the same folder"),
        (f"{WEIGHTS}.index.json", '{"weight_map": {"a": "absent.safetensors"}}', "absent.safetensors"),
    ],
)
def test_weights_that_are_not_there(program, tmp_path, tensors, name, content, message):
    (tmp_path / "m/unet" / WEIGHTS).unlink()
    (tmp_path / "m/unet" / name).write_text(content)
    assert message in program.fails("inspect", "m")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (".", "without model_index.json or config.json"),
        (f"m/unet/{WEIGHTS}", "if diffusers saved it, name its folder"),
        ("m/unet", "is a denoiser without a schedule"),
        (f"m/unet --scheduler m/{SCHEDULER}", "expected --steps or --timesteps"),
        ("vae --steps 5", "--steps needs a denoiser, and vae is an autoencoder"),
        ("m --decoder m", "m: holds no autoencoder"),
        ("dit --preset dit --classes 1", "--classes: found 1, but dit has 2"),
        ("m --classes 3", "the model takes no labels"),
    ],
)
def test_a_folder_in_the_wrong_role_is_refused(program, tmp_path, tensors, words, message):
    save_network(tmp_path / "vae", *autoencoder())
    save_network(tmp_path / "dit", *dit())
    assert message in program.fails("inspect", *words.split())


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ],
)
def test_a_hub_name_is_found_in_the_cache(program, tmp_path, tensors, variable, below):
    env = dict.fromkeys(CACHE_VARIABLES, "") | {variable: str(tmp_path / "cache")}
    assert "`hf download lab/tiny-1.0`" in program.fails("inspect", "lab/tiny-1.0", env=env)
    repository = tmp_path / "cache" / below / "models--lab--tiny-1.0"
    save_pipeline(repository / "snapshots/old", clip_sample=False)
    save_pipeline(repository / "snapshots/0a1b")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0a1b")
    assert np.array_equal(
        generate(program, "lab/tiny-1.0", "--steps", 3, env=env), generate(program, "m", "--steps", 3)
    )


@pytest.mark.parametrize(
    ("file", "keys", "name"),
    [(SCHEDULER, {"beta_end": 0.01}, "scheduler"), (CONFIG, {"norm_eps": 0.1}, "model")],
)
def test_resuming_notices_a_changed_configuration(program, tmp_path, tensors, file, keys, name):
    words = ["generate", "--model", "m", "--steps", 3, "--shard-size", 1, "--resume", "-o", "out/%d.npy"]
    program(*words, "--count", 1)
    edit(tmp_path / "m" / file, keys)
    assert name in program.fails(*words, "--count", 2)
