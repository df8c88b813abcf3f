"""Folders in diffusers' layout with the smallest networks, written without diffusers.

Run it to write the seeds of tests/fuzz/fuzz_folder.c again.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

WEIGHTS = "diffusion_pytorch_model.safetensors"
TYPES = {"float16": "F16", "float32": "F32", "float64": "F64", "int64": "I64"}


def layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def resnet(name, inputs, time=0):
    shapes = layer(f"{name}.norm1", inputs) | layer(f"{name}.conv1", 2, inputs, 3, 3)
    shapes |= layer(f"{name}.norm2", 2) | layer(f"{name}.conv2", 2, 2, 3, 3)
    shapes |= layer(f"{name}.time_emb_proj", 2, time) if time else {}
    return shapes | (layer(f"{name}.conv_shortcut", 2, inputs, 1, 1) if inputs != 2 else {})


def attention(name, width):
    return {
        key: shape
        for part in ("to_q", "to_k", "to_v", "to_out.0")
        for key, shape in layer(f"{name}.{part}", width, width).items()
    }


def middle_and_ends(prefix, time=0):
    shapes = resnet(f"{prefix}mid_block.resnets.0", 2, time) | resnet(f"{prefix}mid_block.resnets.1", 2, time)
    shapes |= attention(f"{prefix}mid_block.attentions.0", 2) | layer(
        f"{prefix}mid_block.attentions.0.group_norm", 2
    )
    return (
        shapes
        | layer(f"{prefix}conv_in", 2, 3, 3, 3)
        | layer(f"{prefix}conv_norm_out", 2)
        | layer(f"{prefix}conv_out", 3, 2, 3, 3)
    )


def unet():
    config = {
        "_class_name": "UNet2DModel",
        "sample_size": 4,
        "block_out_channels": [2],
        "layers_per_block": 1,
    }
    config |= {
        "down_block_types": ["DownBlock2D"],
        "up_block_types": ["UpBlock2D"],
        "norm_num_groups": 1,
        "attention_head_dim": None,
    }
    shapes = (
        layer("time_embedding.linear_1", 8, 2)
        | layer("time_embedding.linear_2", 8, 8)
        | middle_and_ends("", 8)
    )
    shapes |= resnet("down_blocks.0.resnets.0", 2, 8) | resnet("up_blocks.0.resnets.0", 4, 8)
    return config, shapes | resnet("up_blocks.0.resnets.1", 4, 8)


def dit():
    config = {
        "_class_name": "DiTTransformer2DModel",
        "sample_size": 4,
        "in_channels": 3,
        "out_channels": 6,
        "num_layers": 1,
    }
    config |= {"num_attention_heads": 2, "attention_head_dim": 2, "num_embeds_ada_norm": 2}
    block, embedder = "transformer_blocks.0", "transformer_blocks.0.norm1.emb.timestep_embedder"
    shapes = (
        layer("pos_embed.proj", 4, 3, 2, 2)
        | layer(f"{embedder}.linear_1", 4, 256)
        | layer(f"{embedder}.linear_2", 4, 4)
    )
    shapes |= {f"{block}.norm1.emb.class_embedder.embedding_table.weight": (3, 4)} | layer(
        f"{block}.norm1.linear", 24, 4
    )
    shapes |= (
        attention(f"{block}.attn1", 4)
        | layer(f"{block}.ff.net.0.proj", 16, 4)
        | layer(f"{block}.ff.net.2", 4, 16)
    )
    return config, shapes | layer("proj_out_1", 8, 4) | layer("proj_out_2", 24, 4)


def autoencoder(kind="AutoencoderKL"):
    config = {
        "_class_name": kind,
        "sample_size": 4,
        "latent_channels": 3,
        "block_out_channels": [2],
        "norm_num_groups": 2,
    }
    shapes = layer("post_quant_conv", 3, 3, 1, 1) | middle_and_ends("decoder.")
    shapes |= resnet("decoder.up_blocks.0.resnets.0", 2) | resnet("decoder.up_blocks.0.resnets.1", 2)
    if kind == "VQModel":
        return config | {"num_vq_embeddings": 5}, shapes | {"quantize.embedding.weight": (5, 3)}
    return config, shapes


def safetensors_bytes(tensors, edit=lambda header: None):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in tensors.items():
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": TYPES[values.dtype.name], "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    edit(header)
    text = json.dumps(header, separators=(",", ":")).encode()
    return len(text).to_bytes(8, "little") + text + data


def save_network(folder, config, shapes, dtype=np.float16):
    """Returns the weights."""
    random = np.random.default_rng(0)
    tensors = {name: random.normal(0, 0.5, shape).astype(dtype) for name, shape in shapes.items()}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / WEIGHTS).write_bytes(safetensors_bytes(tensors))
    return tensors


def save_pipeline(folder, **scheduler):
    index = {
        "_class_name": "DDPMPipeline",
        "unet": ["diffusers", "UNet2DModel"],
        "scheduler": ["diffusers", "DDPMScheduler"],
    }
    tensors = save_network(folder / "unet", *unet())
    (folder / "model_index.json").write_text(json.dumps(index))
    (folder / "scheduler").mkdir()
    (folder / "scheduler/scheduler_config.json").write_text(
        json.dumps({"_class_name": "DDPMScheduler"} | scheduler)
    )
    return tensors


def save_dit_pipeline(folder, id2label):
    """Of two classes."""
    save_network(folder / "transformer", *dit())
    save_network(folder / "vae", *autoencoder())
    parts = {"transformer": "DiTTransformer2DModel", "vae": "AutoencoderKL", "scheduler": "DDIMScheduler"}
    index = {name: ["diffusers", kind] for name, kind in parts.items()}
    (folder / "model_index.json").write_text(
        json.dumps({"_class_name": "DiTPipeline", "id2label": id2label} | index)
    )
    (folder / "scheduler").mkdir()
    (folder / "scheduler/scheduler_config.json").write_text('{"_class_name": "DDIMScheduler"}')
    return ["generate", "--model", folder, "--steps", 2]


def write_fuzz_seeds(seeds):
    thresholds = {"thresholding": True, "sample_max_value": 2, "variance_type": "fixed_large"}
    karras = {"use_karras_sigmas": True, "lambda_min_clipped": -np.inf, "solver_type": "heun"}
    cases = {
        "unet": (unet(), {"_class_name": "DDPMScheduler", "timestep_spacing": "trailing"} | thresholds),
        "unet-dpm": (
            unet(),
            {"_class_name": "DPMSolverMultistepScheduler", "num_train_timesteps": 50} | karras,
        ),
        "dit": (
            dit(),
            {"_class_name": "FlowMatchEulerDiscreteScheduler", "shift": 3.0, "shift_terminal": 0.1},
        ),
        "dit-heun": (
            dit(),
            {
                "_class_name": "HeunDiscreteScheduler",
                "num_train_timesteps": 3,
                "trained_betas": [0.1, 0.5, 0.9],
            },
        ),
        "kl": (autoencoder(), None),
        "vq": (autoencoder("VQModel"), None),
    }
    seeds.mkdir(exist_ok=True)
    for name, (network, scheduler) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            save_network(Path(folder), *network)
            shards = {"weight_map": {"a": "part"}} if name == "kl" else None
            index = {"_class_name": "DDIMPipeline", "unet": ["diffusers", ""], "scheduler": ["diffusers", ""]}
            indices = {"unet": index, "dit": index | {"id2label": {"0": "a", "1": "\u00e9"}}}
            texts = [network[0], scheduler, indices.get(name), shards]
            parts = [json.dumps(text).encode() if text else b"" for text in texts]
            (seeds / name).write_bytes(b"\0".join([*parts, Path(folder, WEIGHTS).read_bytes()]))


if __name__ == "__main__":
    write_fuzz_seeds(Path(__file__).parent / "fuzz/seeds/folder")
