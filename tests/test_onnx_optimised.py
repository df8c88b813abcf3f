"""Files as ONNX Runtime's optimisers and converters leave them."""

import numpy as np
import pytest

from onnx_models import assert_close, check, generate, onnx, onnxruntime, runtime_output
from onnx_tensors import Expressions, check_results

MS = {"domain": "com.microsoft"}


def test_nodes_in_any_order(program):
    graph = Expressions(6)
    x = graph.z.dense(6, 4, 5, 5)
    graph.ending_in((x + x.conv(4, 4).Relu().conv(4, 4)).conv(4, 3).Tanh())
    graph.random.shuffle(graph.nodes)
    check(program, graph)


def test_nodes_on_a_cycle_are_refused(program):
    graph = Expressions(3, 5, 5)
    graph.ending_in(graph.z.Add("v1").Relu())
    assert "depends on its own output" in program.fails("inspect", graph.save(program.folder))


def test_graph_that_the_runtime_has_optimised(program):
    graph = Expressions(6, opset=17)
    x = graph.z.dense(6, 16).LeakyRelu(alpha=0.3).dense(16, 8, 4, 4).conv(8, 8).Clip(-0.5, 1.0).conv(8, 8)
    tokens = (x * x.Sigmoid()).Reshape([0, 8, 16])
    x = (tokens.MatMul(tokens.permute(0, 2, 1)) * 0.2).MatMul(tokens).Reshape([0, 8, 4, 4])
    path, latents = graph.ending_in(x.conv(8, 3).Tanh()).save(program.folder), graph.latents()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(program.folder / "optimised.onnx")
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    operators = {node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node}
    assert operators >= {"FusedGemm", "FusedConv", "FusedMatMul", "QuickGelu"}
    assert_close(
        generate(program, "optimised.onnx", latents), runtime_output(path, z=latents), tolerance=2e-5
    )


def test_fused_operators(program):
    g = Expressions(6, opset=17)
    x, tokens, other = g.z.dense(6, 4, 5, 5), g.z.dense(6, 5, 8), g.z.dense(6, 5, 8)
    weights, shift, bias = g.normal(3, 8)
    with_sum = tokens.SkipLayerNormalization(other, weights, shift, bias, epsilon=0.1, **MS)
    g.nodes[-1].output.extend(["", "", "sum"])
    results = {
        "convolution and residual": x.FusedConv(
            g.normal(4, 4, 1, 1), g.normal(4), x, activation="HardSigmoid", activation_params=[0.3, 0.4], **MS
        ),
        "product": g.z.FusedGemm(g.normal(6, 5), activation="Elu", activation_alpha=0.5, alpha=2.0, **MS),
        "transposed product": tokens.FusedMatMul(other, transA=1, alpha=0.5, **MS),
        "moved first axis": tokens.permute(1, 0, 2).FusedMatMul(other, transBatchA=1, transB=1, **MS),
        "quick gelu": x.QuickGelu(**MS),
        "gelu": tokens.Gelu(**MS) + tokens.BiasGelu(bias, **MS) + tokens.FastGelu(bias, **MS),
        "layer norm and its sum": with_sum + "sum",
        "rms norm": tokens.SkipSimplifiedLayerNormalization(other, weights, bias, **MS),
        "rms norm without a skip": tokens.SimplifiedLayerNormalization(weights, axis=-1, epsilon=0.1),
    }
    check_results(program, g, results)


@pytest.mark.parametrize("skip_sides", [(5, 6), (1, 1), ()], ids=["map", "pixel", "vector"])
def test_operators_that_the_runtime_runs_only_on_a_gpu(program, skip_sides):
    """The same graph is written with them, channels last, and with standard operators."""
    g = Expressions(8, 5, 6)
    kernel, (weights, shift, bias), wide_bias = g.normal(8, 8, 3, 3, terms=72), g.normal(3, 8), g.normal(8)
    skip = g.z if skip_sides == (5, 6) else g.z.ReduceMean([2, 3])
    total = g.z.Conv(kernel, pads=[1] * 4) + skip + bias[:, None, None]
    x = total.GroupNormalization(weights, shift, num_groups=2)
    x = (x * x.Sigmoid() + total).GroupNormalization(shift, weights, num_groups=4, epsilon=0.1)
    value, gate = (x + wide_bias[:, None, None]).split(2, axis=1, num_outputs=2)
    latents = g.latents()
    expected = g.evaluate(value * gate.Gelu(), z=latents)

    x = g.z.permute(0, 2, 3, 1).NhwcConv(kernel.transpose(0, 2, 3, 1), pads=[1] * 4, **MS)
    skip = skip.permute(0, 2, 3, 1) if skip_sides else skip.Flatten()
    x = x.SkipGroupNorm(weights, shift, skip, bias, groups=2, activation=1, **MS)
    g.nodes[-1].output.append("sum")
    x = x.BiasAdd(np.zeros(8), "sum", **MS).GroupNorm(
        shift, weights, groups=4, activation=0, epsilon=0.1, **MS
    )
    path = g.ending_in(x.BiasSplitGelu(wide_bias, **MS)).save(program.folder)
    assert_close(generate(program, path, latents), expected, tolerance=2e-5)


def test_statistics_of_a_fused_norm_are_refused(program):
    graph = Expressions(5, 8, opset=17)
    graph.z.SkipLayerNormalization(graph.z, np.ones(8), **MS)
    graph.nodes[-1].output.extend(["mean", "", "sum"])
    path = graph.ending_in(graph.z + "mean").save(program.folder)
    assert "its output 1 is used" in program.fails("inspect", path)


def test_form_for_one_processor_is_refused_with_advice(program):
    graph = Expressions(8, 4, 4)
    path = graph.ending_in(graph.z.ReorderInput(domain="com.microsoft.nchwc")).save(program.folder)
    assert "use the file from before" in program.fails("inspect", path)


@pytest.mark.parametrize("name", ["converted-to-float16", "optimised-extended", "optimised-vae"])
def test_files_from_the_runtimes_own_tools(program, shared, name):
    """All three come from one network. On a CPU, ONNX Runtime runs only the second in float32."""
    latents = np.random.default_rng(0).normal(size=(1, 4, 4, 4)).astype(np.float32)
    expected = runtime_output(shared / "faults/optimised-extended.onnx", z=latents)
    found = generate(program, shared / f"faults/{name}.onnx", latents)
    assert_close(found, expected, tolerance=2e-3 if "16" in name else 2e-5)
