"""Transformer blocks, as both of PyTorch's exporters write them, become the same few nodes."""

from collections import Counter

import numpy as np
import pytest

from onnx_models import CPU_TOLERANCE, assert_close, generate, inspect, runtime_output

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn, functional = torch.nn, torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters' own deprecations

TOKENS, WIDTH, HEADS = 10, 48, 3
SIZE = WIDTH // HEADS


def turned_halves(x, angles):
    first, second = x.chunk(2, -1)
    angles = torch.cat([angles, angles], -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def turned_neighbours(x, angles):
    first, second = x.reshape(1, HEADS, TOKENS, SIZE // 2, 2).unbind(-1)
    angles = angles.repeat_interleave(2, -1)
    return x * angles.cos() + torch.stack([-second, first], -1).flatten(3) * angles.sin()


class RootMeanSquare(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).type_as(x)


class Block(nn.Module):
    """A DiT block in the manner of timm's layers."""

    def __init__(self, fused=True, gate=None, head_norm=None, turn=None):
        super().__init__()
        self.fused, self.gate, self.turn = fused, gate, turn
        self.norm = nn.LayerNorm(WIDTH, elementwise_affine=False, eps=1e-6)
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, 6 * WIDTH))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.q_norm, self.k_norm = ((head_norm or nn.Identity)(SIZE) for _ in range(2))
        self.up, self.down = nn.Linear(WIDTH, (4 if gate else 2) * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.register_buffer("angles", 3 * torch.randn(TOKENS, SIZE // 2))

    def attend(self, x):
        batch, tokens, width = x.shape
        q, k, v = self.qkv(x).reshape(batch, tokens, 3, HEADS, SIZE).permute(2, 0, 3, 1, 4).unbind(0)
        q, k = self.q_norm(q), self.k_norm(k)
        if self.turn:
            q, k = self.turn(q, self.angles), self.turn(k, self.angles)
        if self.fused:
            x = functional.scaled_dot_product_attention(q, k, v)
        else:
            x = ((q * SIZE**-0.5) @ k.transpose(-2, -1)).softmax(-1) @ v
        return self.out(x.transpose(1, 2).reshape(batch, tokens, width))

    def feed_forward(self, x):
        if not self.gate:
            return self.down(functional.gelu(self.up(x), approximate="tanh"))
        first, second = self.up(x).chunk(2, -1)
        return self.down(self.gate(first) * second)

    def forward(self, x, condition):
        m = [part.unsqueeze(1) for part in self.modulation(condition).chunk(6, 1)]
        x = x + m[2] * self.attend(self.norm(x) * (1 + m[1]) + m[0])
        return x + m[5] * self.feed_forward(self.norm(x) * (1 + m[4]) + m[3])


class Model(nn.Module):
    """The latent holds the tokens, and one more that is the condition."""

    def __init__(self, block, call=lambda block, x, condition: block(x, condition)):
        super().__init__()
        self.block, self.call = block, call
        self.first, self.condition = nn.Linear(WIDTH, WIDTH), nn.Linear(TOKENS * WIDTH, WIDTH)
        self.last = nn.Linear(WIDTH, 8)

    def forward(self, z):
        return self.last(self.call(self.block, self.first(z), self.condition(z.flatten(1)))).unsqueeze(1)


def diffusers_block(**settings):
    attention = pytest.importorskip("diffusers.models.attention")
    block = attention.BasicTransformerBlock(WIDTH, HEADS, SIZE, attention_bias=True, **settings)
    if settings.get("norm_type") == "ada_norm_zero":
        return Model(block, lambda b, x, c: b(x, timestep=c[:, 0], class_labels=torch.ones(1, dtype=int)))
    if settings.get("norm_type") == "ada_norm_single":
        return Model(block, lambda b, x, c: b(x, timestep=c.repeat(1, 6)))
    return Model(block, lambda b, x, _: b(x))


def dinov2_block(**settings):
    dinov2 = pytest.importorskip("transformers.models.dinov2.modeling_dinov2")
    config = dinov2.Dinov2Config(hidden_size=WIDTH, num_attention_heads=HEADS, **settings)
    return Model(dinov2.Dinov2Layer(config), lambda b, x, _: b(x))


def llama_block():
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    config = llama.LlamaConfig(
        hidden_size=WIDTH, intermediate_size=2 * WIDTH, num_attention_heads=HEADS, attn_implementation="sdpa"
    )
    angles = 3 * torch.randn(1, TOKENS, SIZE // 2).repeat(1, 1, 2)
    tables = (angles.cos(), angles.sin())
    return Model(llama.LlamaDecoderLayer(config, 0), lambda b, x, _: b(x, position_embeddings=tables))


# Each block, and the nodes on maps that it needs beside two norms, four products and an attention.
BLOCKS = {
    "dit": (lambda: Model(Block()), {}),
    "written-out attention": (lambda: Model(Block(fused=False)), {}),
    "swiglu": (lambda: Model(Block(gate=functional.silu)), {"elementwise": 1}),
    "geglu": (lambda: Model(Block(gate=functional.gelu)), {"elementwise": 1}),
    "turned halves": (lambda: Model(Block(turn=turned_halves)), {"elementwise": 2}),
    "turned neighbours": (lambda: Model(Block(turn=turned_neighbours)), {"elementwise": 2}),
    "head norms": (lambda: Model(Block(head_norm=nn.LayerNorm)), {"conv": 2, "layer_norm": 2}),
    "head norms and turns": (
        lambda: Model(Block(head_norm=RootMeanSquare, turn=turned_neighbours)),
        {"conv": 2, "layer_norm": 2, "elementwise": 2},
    ),
    "diffusers dit": (
        lambda: diffusers_block(
            norm_type="ada_norm_zero", num_embeds_ada_norm=3, activation_fn="gelu-approximate"
        ),
        {},
    ),
    "diffusers pixart": (
        lambda: diffusers_block(norm_type="ada_norm_single", activation_fn="gelu-approximate"),
        {},
    ),
    "diffusers geglu": (diffusers_block, {"elementwise": 1}),
    "dinov2": (lambda: dinov2_block(attn_implementation="sdpa"), {}),
    "dinov2 swiglu": (
        lambda: dinov2_block(attn_implementation="eager", use_swiglu_ffn=True),
        {"elementwise": 1},
    ),
    "llama": (llama_block, {"conv": 2, "elementwise": 3}),
}
EXPORTS = [
    ("torchscript", 14),
    ("dynamo", 23),
    *(
        pytest.param(*export, marks=pytest.mark.slow)
        for export in [("torchscript", 17), ("torchscript", 20), ("dynamo", 18)]
    ),
]


@pytest.mark.parametrize(("exporter", "opset"), EXPORTS)
@pytest.mark.parametrize("name", BLOCKS)
def test_block(program, name, exporter, opset):
    if exporter == "torchscript" and name in ("turned neighbours", "head norms and turns"):
        pytest.skip("this exporter writes an invalid graph for these turns, which ONNX Runtime refuses too")
    torch.manual_seed(0)
    make, further = BLOCKS[name]
    model = make().eval().requires_grad_(False)
    for parameter in model.parameters():  # exporters drop factors of one
        parameter.add_(0.1 * torch.randn_like(parameter))
    z, path = torch.randn(1, TOKENS, WIDTH), program.folder / "model.onnx"
    settings = {
        "dynamo": exporter == "dynamo",
        "opset_version": opset,
        "input_names": ["z"],
        "verbose": False,
    }
    torch.onnx.export(model, (z,), path, **settings)
    expected = runtime_output(path, z=z.numpy())
    assert_close(generate(program, path, z.numpy()), expected, tolerance=CPU_TOLERANCE)
    on_maps = [
        layer["kind"] for layer in inspect(program, path)["layers"] if np.prod(layer["output"][:2]) > 1
    ]
    around = Counter(conv=2, affine=1)  # the first and last layers, and the node that shapes the image
    assert Counter(on_maps) == around + Counter(layer_norm=2, conv=4, attention=1) + Counter(further)
