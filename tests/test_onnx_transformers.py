"""Norms, activations and attention, in every form that exporters write, become single nodes."""

import numpy as np
import pytest

from onnx_models import check, kinds
from onnx_tensors import Expressions

TOKENS, WIDTH, HEADS = 10, 24, 3
SIZE = WIDTH // HEADS


def linear(x, inputs=WIDTH, outputs=WIDTH):
    return x.MatMul(x.graph.normal(inputs, outputs, terms=inputs)) + x.graph.normal(outputs, terms=9)


def layers_of(program, device, build, batch="N"):
    """Holds what `build` makes of some tokens to ONNX Runtime. Returns the kinds of its layers."""
    graph = Expressions(TOKENS, WIDTH, batch=batch)
    path = check(program, graph.ending_in(build(graph, graph.z).Unsqueeze([1])), device)
    *layers, last = kinds(program, path)
    return layers if last == "affine" else [*layers, last]  # an affine node gives the result an image's shape


def mean(x):
    return x.ReduceMean([-1])


def pytorch_norm(g, x):
    centred = x - mean(x)
    return centred / (mean(centred.Pow(2.0)) + 1e-5).Sqrt() * g.normal(WIDTH) + g.normal(WIDTH)


def handwritten_norm(g, x):
    """The variance is unbiased and takes a mean of its own, and the weights come before the division."""
    centred = x - mean(x)
    variance = mean(centred * centred) * WIDTH / (WIDTH - 1)
    return g.normal(WIDTH) * (x - mean(x)) / (variance + 0.1).Sqrt() + g.normal(WIDTH)


def tensorflow_norm(g, x, negated=False):
    centre = mean(x)
    centred = x - centre
    scale = (mean(centred * centred) + 1e-3).Sqrt().Reciprocal() * g.normal(WIDTH)
    return x * scale + (
        centre.Neg() * scale + g.normal(WIDTH) if negated else g.normal(WIDTH) - centre * scale
    )


def flax_norm(g, x):
    centre = x.ReduceSum([-1]) / WIDTH
    variance = g.call("Max", 0.0, mean(x * x) - centre * centre)
    return (x - centre) * ((variance + 1e-6).Pow(-0.5) * g.normal(WIDTH)) + g.normal(WIDTH)


NORMS = {
    "operator": lambda g, x: x.LayerNormalization(g.normal(WIDTH), g.normal(WIDTH), epsilon=0.1),
    "pytorch": pytorch_norm,
    "handwritten": handwritten_norm,
    "tensorflow": tensorflow_norm,
    "keras 3": lambda g, x: tensorflow_norm(g, x, negated=True),
    "flax": flax_norm,
    "rms operator": lambda g, x: x.RMSNormalization(g.normal(WIDTH), epsilon=0.1),
    "rms": lambda g, x: g.normal(WIDTH) * (x * (1 / (mean(x.Pow(2.0)) + 1e-6).Sqrt())),
    "rms by a sum": lambda g, x: x / (x.ReduceSumSquare([-1]) + 0.5).Sqrt(),
}
NO_NORMS = {
    "epsilon outside the root": lambda g, x: x / (mean(x * x).Sqrt() + 0.5),
    "variance without centring": lambda g, x: x / (mean((x - mean(x)).Pow(2.0)) + 0.1).Sqrt(),
    "mean of other tokens": lambda g, x: (
        (x - x.ReduceMean([1])) / (mean((x - mean(x)).Pow(2.0)) + 0.1).Sqrt()
    ),
    "spread of another map": lambda g, x: x / (mean(x.Tanh().Pow(2.0)) + 0.1).Sqrt(),
    "times the spread": lambda g, x: x * (mean(x * x) + 0.1).Sqrt(),
}


@pytest.mark.parametrize("name", NORMS)
def test_norm_is_one_node(program, device, name):
    assert layers_of(program, device, NORMS[name]) == ["layer_norm"]


@pytest.mark.parametrize("name", NO_NORMS)
def test_what_only_looks_like_a_norm_is_left_alone(program, name):
    assert "layer_norm" not in layers_of(program, "cpu", NO_NORMS[name])


ROOT_2, ROOT_2_OVER_PI = np.sqrt(2).item(), np.sqrt(2 / np.pi).item()
ACTIVATIONS = {
    "operator": lambda x: x.Gelu(),
    "tanh operator": lambda x: x.Gelu(approximate="tanh"),
    "erf, half last": lambda x: x * ((x / ROOT_2).Erf() + 1) * 0.5,
    "erf, half first": lambda x: 0.5 * x * (1 + (x * (1 / ROOT_2)).Erf()),
    "erf, half within": lambda x: x * (0.5 + 0.5 * (x / ROOT_2).Erf()),
    "tanh of a power": lambda x: 0.5 * x * (1 + (ROOT_2_OVER_PI * (x + 0.044715 * x.Pow(3.0))).Tanh()),
    "tanh of products": lambda x: 0.5 * (x * (1 + (ROOT_2_OVER_PI * (x + 0.044715 * (x * (x * x)))).Tanh())),
    "tanh, factored": lambda x: 0.5 * x * (1 + (x * ROOT_2_OVER_PI * (1 + 0.044715 * x * x)).Tanh()),
    "silu": lambda x: x.Sigmoid() * x,
}
NO_ACTIVATIONS = {
    "other width": lambda x: x * ((x / 1.41).Erf() + 1) * 0.5,
    "no cube": lambda x: 0.5 * x * (1 + (ROOT_2_OVER_PI * x).Tanh()),
    "fifth power": lambda x: 0.5 * x * (1 + (ROOT_2_OVER_PI * (x + 0.044715 * x.Pow(3.0) * x * x)).Tanh()),
    "gate of another map": lambda x: x * x.Abs().Sigmoid(),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_joins_the_product(program, device, name):
    assert layers_of(program, device, lambda _, x: ACTIVATIONS[name](linear(x))) == ["conv"]


@pytest.mark.parametrize("name", NO_ACTIVATIONS)
def test_what_only_looks_like_an_activation_is_left_alone(program, name):
    assert "elementwise" in layers_of(program, "cpu", lambda _, x: NO_ACTIVATIONS[name](linear(x)))


@pytest.mark.parametrize("halves", [True, False], ids=["halves", "two layers"])
@pytest.mark.parametrize("name", ["erf, half last", "tanh operator", "silu"])
def test_gated_activation_is_one_product_and_one_node(program, device, name, halves):
    def gated(_, x):
        both = (
            linear(x, WIDTH, 2 * WIDTH).split(2, axis=2, num_outputs=2) if halves else (linear(x), linear(x))
        )
        return ACTIVATIONS[name](both[0]) * both[1]

    assert layers_of(program, device, gated) == ["conv", "elementwise"]


def heads(x):
    return x.Reshape([0, 0, HEADS, SIZE]).permute(0, 2, 1, 3)


def joined_heads(x):
    return x.permute(0, 2, 1, 3).Reshape([0, 0, WIDTH])


def scores(q, k):
    return q.MatMul(k.permute(0, 1, 3, 2))


def exported(q, k, v, mask):
    """As PyTorch's newer exporter writes scaled_dot_product_attention."""
    p = (scores(q * SIZE**-0.25, k * SIZE**-0.25) + mask).Softmax()
    return p.IsNaN().Where(0.0, p).MatMul(v)


FUTURE = ~np.tri(TOKENS, dtype=bool)
ATTENTIONS = {
    "operator": lambda q, k, v: q.Attention(k, v),
    "causal operator": lambda q, k, v: q.Attention(k, v, is_causal=1),
    "scaled scores": lambda q, k, v: (scores(q, k) / 3).Softmax().MatMul(v),
    "negative scale": lambda q, k, v: scores(q * -0.4, k).Softmax().MatMul(v),
    "mask of zeros": lambda q, k, v: exported(q, k, v, np.zeros((1, 1, TOKENS, TOKENS))),
    "mask of the past": lambda q, k, v: exported(q, k, v, np.where(FUTURE.T, -np.inf, 0)),
    "bias for each head": lambda q, k, v: exported(q, k, v, q.graph.normal(HEADS, TOKENS, TOKENS)),
    "masked fill": lambda q, k, v: q.graph.call("Where", FUTURE, -1e9, scores(q, k) / 3).Softmax().MatMul(v),
    "keys first": lambda q, k, v: (scores(k, q) / 3).Softmax(axis=2).permute(0, 1, 3, 2).MatMul(v),
    "einsum": lambda q, k, v: (
        (q.Einsum(k, equation="bhid,bhjd->bhij") * 0.3).Softmax().Einsum(v, equation="bhij,bhjd->bhid")
    ),
}


def three_layers(x):
    return [heads(linear(x)) for _ in range(3)]


def one_layer(x):
    both = linear(x, WIDTH, 3 * WIDTH).Reshape([0, 0, 3, HEADS, SIZE]).permute(2, 0, 3, 1, 4)
    return [both.Gather(np.int64(index)) for index in range(3)]


@pytest.mark.parametrize("project", [three_layers, one_layer])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_lies_between_two_products(program, device, name, project):
    def block(_, x):
        return linear(joined_heads(ATTENTIONS[name](*project(x))))

    assert layers_of(program, device, block) == ["conv", "attention", "conv"]


def test_cross_attention_joins_its_keys_and_values(program, device):
    def block(g, x):
        text = x.Flatten().dense(TOKENS * WIDTH, 7, 5)
        k, v = (heads(linear(text, 5)) for _ in range(2))
        return linear(joined_heads(exported(heads(linear(x)), k, v, 0.0)))

    assert sorted(layers_of(program, device, block)) == ["attention", "conv", "conv", "conv", "dense"]


def test_query_whose_keys_are_all_masked_gives_zeros(program):
    def block(g, x):
        mask = x.part(2, 0, TOKENS).Unsqueeze([1]).Greater(1.5).Where(0.0, -np.inf)
        return linear(joined_heads(exported(*one_layer(x), mask)))

    layers = layers_of(program, "cpu", block)
    assert "attention" in layers and "softmax" not in layers


def test_mask_before_a_scale_is_scaled_too(program):
    def block(g, x):
        q, k, v = one_layer(x)
        return linear(joined_heads(((scores(q, k) + g.normal(TOKENS, TOKENS)) / 3).Softmax().MatMul(v)))

    assert "softmax" in layers_of(program, "cpu", block)


def test_norms_of_queries_and_keys(program, device):
    def block(g, x):
        q, k, v = one_layer(x)
        q, k = (part.RMSNormalization(g.normal(SIZE)) for part in (q, k))
        return linear(joined_heads(exported(q, k, v, 0.0)))

    assert layers_of(program, device, block) == [*["conv", "layer_norm"] * 2, "conv", "attention", "conv"]


def test_values_that_come_first_keep_their_product_whole(program):
    def block(g, x):
        v, q, k = one_layer(x)
        q, k = (part.RMSNormalization(g.normal(SIZE)) for part in (q, k))
        return linear(joined_heads(exported(q, k, v, 0.0)))

    assert layers_of(program, "cpu", block) == ["conv", *["gather", "layer_norm"] * 2, "attention", "conv"]


def turned_halves(x, angles):
    first, second = x.split(2, axis=3, num_outputs=2)
    angles = np.tile(angles, 2)
    return x * np.cos(angles) + second.Neg().Concat(first, axis=3) * np.sin(angles)


def turned_neighbours(x, angles):
    first, second = x.Reshape([0, 0, 0, -1, 2]).split(2, axis=4, num_outputs=2)
    angles = angles.repeat(2, axis=1)
    return x * np.cos(angles) + second.Neg().Concat(first, axis=4).Reshape(x.Shape()) * np.sin(angles)


ROTARY = {
    "halves": turned_halves,
    "neighbours": turned_neighbours,
    "operator": lambda x, angles: x.RotaryEmbedding(np.cos(angles)[None], np.sin(angles)[None]),
    "interleaved operator": lambda x, angles: x.RotaryEmbedding(
        np.cos(angles), np.sin(angles), np.arange(TOKENS)[None, ::-1], interleaved=1
    ),
}


@pytest.mark.parametrize("name", ROTARY)
def test_rotary_embedding_is_one_node(program, device, name):
    def block(g, x):
        q, k, v = one_layer(x)
        angles = 3 * g.normal(TOKENS, SIZE // 2)
        return linear(joined_heads(exported(ROTARY[name](q, angles), ROTARY[name](k, angles), v, 0.0)))

    assert layers_of(program, device, block, batch=1) == [
        "conv",
        "elementwise",
        "elementwise",
        "attention",
        "conv",
    ]


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_of_part_of_each_head_at_computed_positions(program, interleaved):
    def block(g, x):
        positions = x.ArgMax(axis=2, keepdims=0)
        settings = {"num_heads": HEADS, "rotary_embedding_dim": 6, "interleaved": interleaved}
        return x.RotaryEmbedding(g.normal(WIDTH, 3), g.normal(WIDTH, 3), positions, **settings)

    assert "embedding" in layers_of(program, "cpu", block)


@pytest.mark.parametrize("batch", ["N", 1, 2])
def test_block_of_a_diffusion_transformer_is_seven_nodes(program, device, batch):
    def block(g, x):
        condition = x.Flatten().dense(TOKENS * WIDTH, 1, 6 * WIDTH).split(6, axis=2, num_outputs=6)

        def modulated(x, shift, scale):
            return x.LayerNormalization(np.ones(WIDTH)) * (1 + scale) + shift

        attended = exported(*one_layer(modulated(x, *condition[:2])), 0.0)
        x = x + condition[2] * linear(joined_heads(attended))
        hidden = ACTIVATIONS["tanh of a power"](linear(modulated(x, *condition[3:5]), WIDTH, 4 * WIDTH))
        return x + condition[5] * linear(hidden, 4 * WIDTH)

    on_maps = ["layer_norm", "conv", "attention", "conv", "layer_norm", "conv", "conv"]
    assert sorted(layers_of(program, device, block, batch)) == sorted(["dense", *on_maps])
