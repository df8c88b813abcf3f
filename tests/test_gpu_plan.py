"""A GPU's programs are planned and verified without a GPU, and keep their steps, kernels and fusions.

gpu-plans.txt has a line for each network, GPU and precision. After a change of the planner, run these tests
with FACEGEN_UPDATE_PLANS=1, and read the difference in that file.
"""

import os
import re
from collections import Counter

import pytest

from conftest import ROOT
from onnx_models import onnx
from onnx_tensors import Expressions
from test_blocks import BLOCKS, build, name_of
from test_diffusion_blocks import feed_forward

EXPECTED = ROOT / "tests/gpu-plans.txt"
SETTINGS = [(gpu, precision) for gpu in ("sm80", "sm90") for precision in ("exact", "fast")]

# The kernels and fusions on which each benchmark's figures on Hopper rest.
GENERATORS = {
    "sngan-32": {"conv_winograd_sm90", "conv_patch_sm90", "fuses_affine"},
    "biggan-64": {"conv_patch_sm90", "attention_sm90", "fuses_pool"},
    "biggan-128": {"conv_winograd_sm90", "attention_sm90", "fuses_pool", "fuses_affine"},
    "stylegan2-64": {"conv_patch_sm90", "fir", "fuses_rgb"},
    "stylegan2-256": {"conv_winograd_sm90", "fir", "fuses_rgb", "fuses_resized_residual"},
    "stylegan2-1024": {"conv_winograd_sm90", "fir", "fuses_rgb", "fuses_resized_residual"},
    "taesd-512": {"conv_patch_sm90", "fuses_output_conv"},
}

# The benchmark's networks of diffusion and of scoring, and the library that defines each.
EVALUATIONS = {
    "dit-xl": "torch",
    "ddpm-cifar": "diffusers",
    "sd15-unet": "diffusers",
    "sd-vae": "diffusers",
    "inception": "torchvision",
    "dinov2-l": "transformers",
}


def summarise(dump):
    """Returns a line with the steps of each program and what the first is made of, and the latter's names."""
    programs = re.findall(r"in (\w+): (\d+) steps, (\d+) launches.*\n((?: .*\n)+)", dump)
    first = programs[0][3]
    parts = Counter(re.findall(r"^ +\d+ [ +] (\w+)", first, re.MULTILINE) + re.findall(r"fuses_\w+", first))
    parts.update(re.findall(r"epilogue=general", first))
    steps = ", ".join(f"{scheme} {count}" for scheme, count, _, _ in programs)
    made_of = ", ".join(f"{name} {count}" for name, count in sorted(parts.items()))
    return f"steps {steps}; launches {programs[0][2]}; {made_of}", set(parts)


def check_plans(program, name, *model):
    """Returns the names of the kernels and fusions, by GPU."""
    expected = dict(line.split(": ") for line in EXPECTED.read_text().splitlines())
    found, used = {}, {"sm80": set(), "sm90": set()}
    for gpu, precision in SETTINGS:
        dump = program("inspect", *model, "--plan", gpu, "--precision", precision).stdout
        found[f"{name} {gpu} {precision}"], parts = summarise(dump)
        used[gpu] |= parts
    if os.environ.get("FACEGEN_UPDATE_PLANS"):
        expected |= found
        EXPECTED.write_text("".join(f"{key}: {line}\n" for key, line in sorted(expected.items())))
    assert found == {key: expected.get(key) for key in found}
    assert not [part for part in used["sm80"] if part.endswith("sm90")]
    return used


def test_the_bundled_network(program):
    used = check_plans(program, "bundled")
    assert used["sm90"] == {"source", "affine", "conv_sm90", "output_sm90"}
    assert used["sm80"] == {"source", "affine", "conv_mma", "output_mma"}


@pytest.mark.parametrize("case", BLOCKS, ids=name_of)
def test_block(program, case):
    onnx.save(build(*case).model(), program.folder / "model.onnx")
    used = check_plans(program, name_of(case), "model.onnx")
    assert "conv_fp32" not in used["sm80"] | used["sm90"]


@pytest.mark.parametrize("name", GENERATORS)
def test_benchmark_generator(program, monkeypatch, name):
    """The weights are not scaled as the benchmark's are, which takes long and changes no shape."""
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(ROOT / "scripts")
    generators = pytest.importorskip("peers.generators")
    assert set(generators.GENERATORS) == set(GENERATORS)
    torch.manual_seed(0)
    network = generators.GENERATORS[name]().requires_grad_(False).eval()
    for tensor in network.state_dict().values():
        if tensor.is_floating_point():  # the exporter would drop or merge tensors of zeros and ones
            tensor.add_(0.01 * torch.rand_like(tensor))
    generators.export(network, program.folder / "model.onnx")
    used = check_plans(program, name, "model.onnx")
    assert GENERATORS[name] <= used["sm90"]
    assert "conv_fp32" not in used["sm80"] | used["sm90"]


def short_network(evaluations, monkeypatch, name):
    """The benchmark's network at its real widths, with one block of each kind and small maps."""
    monkeypatch.setitem(evaluations.TRANSFORMERS, "dit-xl", (1152, 1, 16))
    monkeypatch.setitem(evaluations.TRANSFORMERS, "dinov2-l", (1024, 1, 16))
    monkeypatch.setitem(evaluations.SAMPLE_SHAPES, "sd-vae", (4, 16, 16))
    monkeypatch.setitem(evaluations.SAMPLE_SHAPES, "sd15-unet", (4, 16, 16))
    for settings, widths in [(evaluations.DDPM_CIFAR, slice(0, 2)), (evaluations.SD_VAE, slice(1, 3))]:
        monkeypatch.setitem(settings, "layers_per_block", 1)
        for key, blocks in [
            ("block_out_channels", widths),
            ("down_block_types", slice(0, 2)),
            ("up_block_types", slice(2, 4)),
        ]:
            monkeypatch.setitem(settings, key, settings[key][blocks])
    if name != "sd15-unet":
        return evaluations.build(name)
    unet = pytest.importorskip("diffusers").UNet2DConditionModel(
        block_out_channels=(320, 640),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=768,
    )
    return (
        evaluations.Call(unet, lambda net, x, t, text: net(x, t.flatten(), text).sample)
        .requires_grad_(False)
        .eval()
    )


@pytest.mark.parametrize("name", EVALUATIONS)
def test_benchmark_evaluation(program, monkeypatch, name):
    torch = pytest.importorskip("torch")
    pytest.importorskip(EVALUATIONS[name])
    monkeypatch.syspath_prepend(ROOT / "scripts")
    evaluations = pytest.importorskip("peers.evaluations")
    network = short_network(evaluations, monkeypatch, name)
    for tensor in network.state_dict().values():
        if (
            tensor.is_floating_point() and tensor.dim() == 1
        ):  # the exporter would drop or merge zeros and ones
            tensor.add_(0.01 * torch.rand_like(tensor))
    evaluations.export(network, evaluations.inputs_for(name, 1), program.folder / "model.onnx")
    used = check_plans(program, name, "model.onnx")
    assert "conv_fp32" not in used["sm80"] | used["sm90"]


@pytest.mark.parametrize("ends_there", [True, False])
def test_a_step_between_products_keeps_exact_from_the_tensor_cores(program, ends_there):
    graph = Expressions(32, 8, 8)
    hidden = graph.z.Conv(graph.random.normal(size=(32, 32, 3, 3)), pads=[1] * 4).Relu()
    image = (hidden if ends_there else hidden.Floor()).Conv(graph.random.normal(size=(3, 32, 3, 3)))
    onnx.save(graph.ending_in(image.Floor()).model(), program.folder / "model.onnx")
    plan = program("inspect", "--plan", "sm90", "--model", "model.onnx").stdout
    assert ("conv_patch_sm90" in plan) == ends_there


@pytest.mark.parametrize(
    ("gpu", "width", "products"), [("sm100", 256, 2), ("sm100", 128, 0), ("sm90", 256, 0)]
)
def test_only_blackwells_large_linear_layers_go_to_cublas(program, gpu, width, products):
    onnx.save(build(feed_forward, 9, width, 512, True).model(), program.folder / "model.onnx")
    first_program = program("inspect", "--plan", gpu, "--model", "model.onnx").stdout.split(" in split")[0]
    assert first_program.count(" cublas ") == products
