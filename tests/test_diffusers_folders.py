"""diffusers' networks and pipelines, read from the folders that diffusers saves."""

import collections
import json
import shutil

import numpy as np
import pytest

from diffusers_models import autoencoder, diffusers, dit, sample, torch, unet
from sampler_models import assert_close, generate, start_noise

safetensors = pytest.importorskip("safetensors.torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

WEIGHTS = "diffusion_pytorch_model.safetensors"
RESNET_BLOCKS = {
    "down_block_types": ("ResnetDownsampleBlock2D", "DownBlock2D"),
    "up_block_types": ("ResnetUpsampleBlock2D", "UpBlock2D"),
}
ATTENTION_BLOCKS = {"down_block_types": ("AttnDownBlock2D",) * 2, "up_block_types": ("AttnUpBlock2D",) * 2}


def evaluate(program, folder, *words, device="cpu"):
    """One step of a denoiser that predicts the sample gives its output as it is."""
    config = {"_class_name": "DDIMScheduler", "prediction_type": "sample", "clip_sample": False}
    (program.folder / "once.json").write_text(json.dumps(config))
    return generate(program, folder, "--scheduler", "once.json", "--timesteps", 731, *words, device=device)


def noise(*shape):
    return torch.from_numpy(start_noise(0, range(2), shape))


def decode(program, folder, latents, *words, device="cpu"):
    np.save(program.folder / "latents.npy", latents)
    return generate(program, folder, "--latents", "latents.npy", *words, count=len(latents), device=device)


def edit(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def count_nodes(program, *words):
    lines = program("inspect", "--graph", *words).stdout.splitlines()
    return collections.Counter(line.split()[3] for line in lines if line.startswith("%"))


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"flip_sin_to_cos": False, "freq_shift": 1, "downsample_padding": 0, "attention_head_dim": None},
        {"center_input_sample": True, "norm_eps": 0.01, "time_embedding_dim": 24, "dropout": 0.3},
        {"resnet_time_scale_shift": "scale_shift"},
        {"resnet_time_scale_shift": "scale_shift", "attn_norm_num_groups": 2, "mid_block_scale_factor": 1.5},
        {"attention_head_dim": 6, "layers_per_block": 2, "sample_size": (12, 8)},
        {"act_fn": "mish", "add_attention": False},
        {"act_fn": "gelu", "mid_block_type": None},
        {"act_fn": "relu", "time_embedding_type": "learned", "num_train_timesteps": 1000},
        {"in_channels": 1, "out_channels": 1},
        RESNET_BLOCKS,
        ATTENTION_BLOCKS | {"downsample_type": "resnet", "upsample_type": "resnet"},
        {"num_class_embeds": 5},
        {"class_embed_type": "timestep"},
    ],
    ids="-".join,
)
def test_unet(program, tmp_path, keys, device):
    network = unet(**keys)
    network.save_pretrained(tmp_path / "unet")
    labels = None if network.class_embedding is None else torch.arange(2)
    found = evaluate(program, "unet", *([] if labels is None else ["--classes", 5]), device=device)
    x = noise(network.config.in_channels, *np.broadcast_to(network.config.sample_size, 2))
    assert_close(found, network(x, 731, labels).sample)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"activation_fn": "gelu", "attention_bias": False, "patch_size": 4, "out_channels": None},
        {"norm_elementwise_affine": True, "norm_eps": 0.1, "patch_size": 1, "num_embeds_ada_norm": 3},
    ],
    ids="-".join,
)
def test_dit(program, tmp_path, keys, device):
    network = dit(**keys)
    network.save_pretrained(tmp_path / "dit")
    expected = network(noise(4, 8, 8), torch.tensor([731, 731]), torch.arange(2)).sample[:, :4]
    assert_close(evaluate(program, "dit", device=device), expected)


def test_a_converted_dit_embeds_once_and_a_block_is_seven_nodes_on_maps(program, tmp_path):
    counts = []
    for layers in (2, 3):
        network = dit(num_layers=layers)
        for block in network.transformer_blocks[1:]:
            block.norm1.emb.load_state_dict(network.transformer_blocks[0].norm1.emb.state_dict())
        network.save_pretrained(tmp_path / "dit")
        edit(tmp_path / "dit/config.json", _class_name="Transformer2DModel", cross_attention_dim=None)
        expected = network(noise(4, 8, 8), torch.tensor([731, 731]), torch.arange(2)).sample[:, :4]
        assert_close(evaluate(program, "dit"), expected)
        counts.append(count_nodes(program, "dit", "--preset", "dit"))
    assert counts[1] - counts[0] == {"layer_norm": 2, "conv": 4, "attention": 1, "dense": 1}


def test_a_layer_of_a_unet_is_its_norms_and_products(program, tmp_path):
    counts = []
    for layers in (1, 2):
        diffusers.DDIMPipeline(unet(layers_per_block=layers), diffusers.DDIMScheduler()).save_pretrained(
            tmp_path / "m"
        )
        counts.append(count_nodes(program, "m"))
    resnets, attentions, skips = 4, 2, 2  # their projections of the time join one dense layer
    assert counts[1] - counts[0] == {
        "group_norm": 2 * resnets + attentions,
        "conv": 2 * resnets + 2 * attentions + skips,
        "attention": attentions,
        "concat": skips,
    }


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("AutoencoderKL", {}),
        (
            "AutoencoderKL",
            {"use_post_quant_conv": False, "use_quant_conv": False, "mid_block_add_attention": False},
        ),
        (
            "AutoencoderKL",
            {"up_block_types": ("AttnUpDecoderBlock2D",) * 2, "act_fn": "relu", "layers_per_block": 2},
        ),
        ("VQModel", {"latent_channels": 4}),
        ("VQModel", {"latent_channels": 6, "vq_embed_dim": 4, "num_vq_embeddings": 19}),
    ],
    ids=str,
)
def test_autoencoder(program, tmp_path, kind, keys, device):
    network = autoencoder(kind, **keys)
    if kind == "VQModel":
        network.quantize.embedding.weight.normal_(std=5)
    network.save_pretrained(tmp_path / "decoder")
    latents = 5 * noise(4, 6, 10)
    assert_close(decode(program, "decoder", latents, device=device), network.decode(latents).sample)


def test_an_autoencoder_refuses_latents_that_look_scaled(program, tmp_path):
    network, latents = autoencoder(), noise(4, 8, 8)
    network.save_pretrained(tmp_path / "vae")
    found = decode(program, "vae", latents, "--latent-scale", 0.2, "--latent-shift", "1,-1,0,2")
    assert_close(found, network.decode(latents / 0.2 + torch.tensor([1, -1, 0, 2]).view(4, 1, 1)).sample)
    assert_close(decode(program, "vae", latents, "--latent-scale", 1), network.decode(latents).sample)
    message = program.fails("generate", "--model", "vae", "--latents", "latents.npy", "-o", "a.png")
    assert "--latent-scale 0.18215" in message


@pytest.mark.parametrize(
    "keys",
    [
        {"scaling_factor": 7.0, "shift_factor": 0.4},
        {"latents_mean": [1, 0, -2, 3], "latents_std": [2, 1, 0.5, 3]},
    ],
    ids=str,
)
def test_a_decoder_has_its_own_scale_and_shift(program, tmp_path, keys):
    network, decoder = unet(in_channels=4, out_channels=4), autoencoder(**keys)
    network.save_pretrained(tmp_path / "unet")
    decoder.save_pretrained(tmp_path / "vae")
    deviation = torch.tensor(keys.get("latents_std", 1)).view(-1, 1, 1) / decoder.config.scaling_factor
    mean = torch.tensor(keys.get("latents_mean", decoder.config.shift_factor)).view(-1, 1, 1)
    expected = decoder.decode(network(noise(4, 8, 8), 731).sample * deviation + mean).sample
    assert_close(evaluate(program, "unet", "--decoder", "vae"), expected)


def run_pipeline(pipeline, shape, monkeypatch, **call):
    monkeypatch.setattr(f"{type(pipeline).__module__}.randn_tensor", lambda *_, **__: noise(*shape))
    pipeline.set_progress_bar_config(disable=True)
    return pipeline(output_type="np", **call).images.transpose(0, 3, 1, 2) * 2 - 1


def test_ddim_pipeline_replaces_its_scheduler(program, tmp_path, monkeypatch):
    pipeline = diffusers.DDIMPipeline(unet(), diffusers.DDPMScheduler(beta_end=0.004))
    pipeline.save_pretrained(tmp_path / "m")
    edit(tmp_path / "m/scheduler/scheduler_config.json", _class_name="DDPMScheduler")
    assert_close(
        generate(program, "m").clip(-1, 1), run_pipeline(pipeline, (3, 8, 8), monkeypatch, batch_size=2)
    )


def test_dit_pipeline(program, tmp_path, monkeypatch, device):
    scheduler = diffusers.DDIMScheduler(clip_sample=False, beta_end=0.004)
    pipeline = diffusers.DiTPipeline(dit(), autoencoder(), scheduler, id2label={"0": "tench"})
    pipeline.save_pretrained(tmp_path / "m")
    expected = run_pipeline(pipeline, (4, 8, 8), monkeypatch, class_labels=[0, 1])
    assert_close(generate(program, "m", device=device).clip(-1, 1), expected, 3e-4)


def test_ldm_pipeline(program, tmp_path, monkeypatch):
    decoder = autoencoder("VQModel", num_vq_embeddings=16, scaling_factor=2.0)
    decoder.quantize.embedding.weight.normal_()
    pipeline = diffusers.LDMPipeline(
        decoder, unet(), diffusers.DDIMScheduler(clip_sample=False, beta_end=0.004)
    )
    pipeline.save_pretrained(tmp_path / "m")
    assert_close(
        generate(program, "m").clip(-1, 1), run_pipeline(pipeline, (3, 8, 8), monkeypatch, batch_size=2)
    )


@pytest.mark.parametrize("guide", [False, True], ids=["null class", "second network"])
def test_guidance_with_an_interval_and_channels(program, tmp_path, guide, device):
    network, weaker, scheduler = unet(num_class_embeds=4), unet(1), diffusers.DDPMScheduler()
    diffusers.DDPMPipeline(network, scheduler).save_pretrained(tmp_path / "m")
    weaker.save_pretrained(tmp_path / "weaker")

    def denoise(x, time):
        output = network(x, time, torch.arange(5) % 3).sample
        other = (weaker(x, time) if guide else network(x, time, torch.full([5], 3))).sample
        if 200 <= time[0] <= 600:
            output[:, :2] = other[:, :2] + 2.5 * (output[:, :2] - other[:, :2])
        return output

    words = [
        "--steps",
        5,
        "--classes",
        3,
        "--guidance",
        2.5,
        "--guidance-interval",
        "200,600",
        "--guidance-channels",
        2,
    ]
    found = generate(
        program, "m", *words, *(["--guide-model", "weaker"] if guide else []), count=5, device=device
    )
    tolerance = 1e-4 if device == "cpu" else 3e-4  # the promise of `exact` on a GPU
    assert_close(found, sample(scheduler, denoise, (3, 8, 8), count=5, steps=5), tolerance)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("shard_size", ["10GB", "20KB"])
def test_shards_and_variants(program, tmp_path, dtype, shard_size, device):
    network = unet().to(getattr(torch, dtype))
    network.save_pretrained(
        tmp_path / "m", max_shard_size=shard_size, variant="fp16" if dtype == "float16" else None
    )
    assert (len(list(tmp_path.glob("m/*.safetensors"))) > 1) == (shard_size == "20KB")
    assert_close(evaluate(program, "m", device=device), network.float()(noise(3, 8, 8), 731).sample)


def test_the_old_flat_layout_and_names(program, tmp_path):
    diffusers.DDPMPipeline(unet(), diffusers.DDPMScheduler()).save_pretrained(tmp_path / "new")
    old = shutil.copytree(tmp_path / "new/unet", tmp_path / "old")
    shutil.copy(tmp_path / "new/model_index.json", old)
    shutil.copy(tmp_path / "new/scheduler/scheduler_config.json", old)
    weights = safetensors.load_file(old / WEIGHTS)
    for new_name, old_name in {
        "to_q": "query",
        "to_k": "key",
        "to_v": "value",
        "to_out.0": "proj_attn",
    }.items():
        weights = {name.replace(new_name, old_name): value.clone() for name, value in weights.items()}
    safetensors.save_file(weights, old / WEIGHTS)
    assert np.array_equal(generate(program, "old", "--steps", 3), generate(program, "new", "--steps", 3))


def test_a_pickle_is_refused(program, tmp_path):
    autoencoder().save_pretrained(tmp_path / "m")
    torch.save(safetensors.load_file(tmp_path / "m" / WEIGHTS), tmp_path / "m/diffusion_pytorch_model.bin")
    (tmp_path / "m" / WEIGHTS).unlink()
    assert "diffusion_pytorch_model.bin: these weights are a Python pickle" in program.fails("inspect", "m")
