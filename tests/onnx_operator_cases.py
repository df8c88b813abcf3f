"""One small case for each operator and pattern, in families.

A family takes the graph and two maps of N x 6 x 5 x 7, and names its results.
"""

import numpy as np

from onnx_tensors import END

MAP = (6, 5, 7)
BLUR = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64


def arithmetic(g, x, y):
    channels, rows, columns = y.ReduceMean([2, 3]), y.part(3, 0, 1), y.part(2, 2, 3).part(1, 0, 1)
    positive = y.Abs() + 0.5
    whole = (x * 4).cast(np.int64)
    return {
        "add": x + y,
        "sub": x - y,
        "mul": x * y,
        "div": x / positive,
        "by channel": x * channels - channels,
        "both broadcast": rows * columns,
        "higher rank": x.Unsqueeze([1]) + y.Unsqueeze([2]),
        "transposed": x.part(3, 0, 5) - y.part(3, 2).permute(0, 1, 3, 2),
        "constant first": 1 - 2 / positive,
        "constant map": g.normal(5, 7) * x + g.normal(1, 6, 5, 7),
        "times zero": x * 0 + y,
        "with itself": (x + x) * (y - y + 1) / (positive / positive),
        "powers": x.Pow(2.0) + y.Pow(3.0) + positive.Pow(0.5) + positive.Pow(-0.5) + positive.Pow(-1.0),
        "whole exponent": x.Pow(np.int64(3)) + y.Pow(0.0) + y.Pow(1.0),
        "map as exponent": positive.Pow(x.Tanh()) + g.call("Pow", 2.0, x),
        "min and max": x.Min(y, 0.5) + x.Max(channels, rows),
        "sum and mean": x.Sum(y, rows) + x.Mean(y, x, y),
        "where": x.Less(y).Where(x, channels) + x.Greater(0.0).Where(1.0, y),
        "logic": x.LessOrEqual(y)
        .And(y.GreaterOrEqual(0.0))
        .Or(x.Less(-1.0).Not().Xor(y.Less(1.0)))
        .Where(x, y),
        "equal": x.Sign().Equal(y.Sign()).cast(np.float32),
        "remainder": x.Mod(0.7, fmod=1),
        "whole numbers": whole.Div(np.int64(3)).Add(whole.Mod(np.int64(-3))).cast(np.float32),
        "truth": x.Relu().cast(bool).cast(np.float32),
        "not finite": x.Sqrt().IsNaN().Or((1 / y.Relu()).IsInf()).Where(x, y),
    }


def functions(g, x, y):
    anywhere = "Neg Abs Sign Exp Erf Sin Cos Atan Sinh Cosh Asinh Floor Ceil Round"
    within_one, above_one = x.Tanh() * 0.9, x.Abs() + 1.1
    return (
        {name: g.call(name, x) for name in anywhere.split()}
        | {name: g.call(name, within_one) for name in ("Tan", "Asin", "Acos", "Atanh")}
        | {name: g.call(name, above_one) for name in ("Sqrt", "Reciprocal", "Log", "Acosh")}
        | {"rsqrt": 1 / above_one.Sqrt(), "large angle": ((x * 4).Round() * 30).Sin()}
    )


def activations(g, x, y):
    plain = "Relu LeakyRelu Elu Selu Celu Tanh Sigmoid Softplus Softsign Mish HardSwish HardSigmoid Gelu"
    forms = {name: lambda v, name=name: g.call(name, v * 3) for name in plain.split()} | {
        "tanh gelu": lambda v: v.Gelu(approximate="tanh"),
        "erf gelu": lambda v: v * ((v / 2**0.5).Erf() + 1) * 0.5,
        "silu": lambda v: v * v.Sigmoid(),
        "quick gelu": lambda v: (v * 1.702).Sigmoid() * v,
        "written mish": lambda v: v * v.Softplus().Tanh(),
        "written hard swish": lambda v: v * v.HardSigmoid(alpha=1 / 6),
        "far softplus": lambda v: (v * 100).Softplus(),
        "threshold": lambda v: v.ThresholdedRelu(alpha=0.3) + v.Shrink(lambd=0.4, bias=0.1),
        "prelu": lambda v: v.PRelu(g.normal(6, 1, 1)),
        "clip": lambda v: v.Clip(-0.3, 0.7),
        "one bound": lambda v: v.Clip(0.2).Neg().Clip("", -0.4),
        "crossed bounds": lambda v: v.Clip(0.5, -0.5) + v,
        "gain and clamp": lambda v: (v.LeakyRelu(alpha=0.2) * 2**0.5).Clip(-1.0, 1.0),
        "steep slope": lambda v: v.LeakyRelu(alpha=3.0) * -2,
    }
    value, gate = x.split(2, axis=1, num_outputs=2)
    return (
        {name: form(x) for name, form in forms.items()}
        | {f"{name} of a convolution": form(y.conv(6, 6)) for name, form in forms.items()}
        | {"glu": value * gate.Sigmoid(), "sliced glu": y.part(1, 0, 3) * y.part(1, 3).Sigmoid()}
    )


def indexing(g, x, y):
    first, second, third = x.split(3, [1, 4, 2], axis=-1)
    picks = (y.part(1, 0, 1).part(2, 0, 1).Flatten().Tanh() * 2.9).cast(np.int64)
    ones = g.call("ConstantOfShape", x.Shape(), value=g.tensor([1.0]))
    pads = [0, 0, 2, 1, 0, 0, 1, 3]
    places, pairs = (y.Tanh() * 4.9).cast(np.int64), g.call("Concat", x.Shape(end=1), [2, 2], axis=0)
    return (
        {f"concat {axis}": x.Concat(y, x, axis=axis) for axis in (1, 2, -1)}
        | {f"pad {mode}": x.Pad(pads, mode=mode) for mode in ("constant", "reflect", "edge", "wrap")}
        | {
            f"crop {mode}": x.Pad([0, 0, -1, 2, 0, 0, 2, -2], mode=mode)
            for mode in ("reflect", "edge", "wrap")
        }
        | {
            "concat a constant": ones.Concat(x, axis=1),
            "concat nothing": x.part(1, 2, 2).Concat(y, axis=1),
            "split": third.Concat(first, second, axis=3),
            "uneven split": x.split(3, axis=3, num_outputs=3)[2],
            "sequence": x.SplitToSequence(axis=2, keepdims=0).SequenceAt(np.int64(-2)),
            "slice": x.Slice([1, -4, 6], [END, -1, -END], [1, 2, 3], [2, 1, -3]),
            "slice of a flattened map": x.conv(6, 4).Flatten().part(1, 3, 100, 7),
            "gather one": x.Gather(np.int64(-2), axis=1),
            "gather several": x.Gather([[4, 0], [-1, 2]], axis=2),
            "gather repeats": x.part(1, 0, 1).Gather([0, 0, 0], axis=1),
            "gather elements": x.GatherElements((y.part(3, 0, 4).Tanh() * 5.9).cast(np.int64), axis=1),
            "gather by value": g.call("Gather", g.normal(3, 4), picks),
            "one-hot": picks.OneHot(np.int64(3), [0.5, 2.0], axis=1),
            "gather nd": x.permute(1, 2, 0, 3).GatherND([[1, 2], [-1, -2], [0, 4]]).permute(1, 0, 2),
            "gather nd of each image": x.GatherND(
                g.call("Expand", [[[1, 2], [-1, -2]]], pairs), batch_dims=1
            ),
            "gather nd by value": x.GatherND(places.part(3, 0, 2), batch_dims=2),
            "gather nd from a constant": g.call(
                "GatherND", g.normal(6, 5, 2), places.part(3, 0, 1).permute(1, 0, 2, 3), batch_dims=1
            ).permute(1, 0, 2, 3),
            "gather nd, batch last": x.permute(1, 2, 3, 0)
            .GatherND(np.arange(6)[:, None] - 3, batch_dims=1)
            .permute(2, 0, 1),
            "expand": x.part(2, 1, 2).Expand([1, 3, 1]),
            "expand to a shape": x.ReduceMax([1]).Expand(y.Shape()),
            "tile": x.Tile([1, 2, 1, 3]),
            "pad with a number": x.Pad([1, 2, 0, 1], 0.7, [1, -1]),
            "space to depth": x.Slice([1, 1], [5, 7], [2, 3]).SpaceToDepth(blocksize=2),
            "depth to space": x.Concat(y, axis=1).DepthToSpace(blocksize=2, mode="CRD"),
            "triangles": x.Trilu(np.int64(1)) + y.Trilu(np.int64(-1), upper=0),
            "squeeze": x.part(2, 3, 4).Squeeze([2]).Unsqueeze([-1, 1]),
        }
    )


def assignments(g, x, y):
    """What PyTorch's exporters write for `x[:, 1:3] = ...`."""
    images = g.call("Range", np.int64(0), x.Shape().Gather(np.int64(0)), np.int64(1)).Unsqueeze([1, 2])
    pairs = images.Mul([1, 0]).Add([[0, 1], [0, -2]])  # of an image and a channel
    two_channels, one_column = y.part(1, 0, 2), y.part(3, 0, 1)
    zeros = g.call("ConstantOfShape", x.Shape())
    return {
        "by image and channel": x.ScatterND(pairs, two_channels),
        "into zeros": zeros.ScatterND(pairs, two_channels),
        "of zeros": x.ScatterND(pairs, zeros.part(1, 0, 2)),
        "rows": x.permute(1, 0, 2, 3)
        .ScatterND([[4], [0]], two_channels.permute(1, 0, 2, 3))
        .permute(1, 0, 2, 3),
        "elements": x.ScatterElements(g.call("Expand", [-3], one_column.Shape()), one_column, axis=3),
    }


def reductions(g, x, y):
    names = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]
    return (
        {f"{name} {axes}": g.call(f"Reduce{name}", x, axes) for name in names for axes in ([1], [2, -1])}
        | {f"softmax {axis}": (x * 3).Softmax(axis=axis) for axis in (1, 2, 3)}
        | {
            "apart": x.ReduceSum([1, 3], keepdims=0),
            "whole image": x.ReduceMax([1, 2, 3], keepdims=0).Unsqueeze([1]),
            "first largest": x.Round().ArgMax(axis=1).cast(np.float32),
            "last smallest": x.Round().ArgMin(axis=-2, keepdims=0, select_last_index=1).cast(np.float32),
            "nearest code": g.call("Gather", g.normal(6, 2), x.ArgMin(axis=1, keepdims=0)),
            "no axes": x.ReduceSum(noop_with_empty_axes=1),
            "log sum": x.Abs().ReduceLogSum([2]),
            "far softmax": (x + 200).Softmax(axis=1),
            "log softmax": (x * 50).LogSoftmax(axis=2),
            "far log softmax": (x.Round() + 10000).LogSoftmax(axis=1),
            "running sums": x.CumSum(np.int64(1)) + y.CumSum(np.int64(-1), exclusive=1, reverse=1),
            "global pools": x.GlobalAveragePool() + y.GlobalMaxPool(),
        }
    )


def pooling(g, x, y):
    windows = [
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [3, 2], "pads": [1, 0, 2, 1]},
        {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1] * 4, "ceil_mode": 1},
        {"kernel_shape": [2, 3], "dilations": [2, 2], "strides": [3, 3], "ceil_mode": 1},
        {"kernel_shape": [2, 4], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"kernel_shape": [2, 4], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [5, 7]},
    ]
    return (
        {f"max {window}": (x - 2).MaxPool(**window) for window in windows}
        | {f"mean {window}": x.AveragePool(**window) for window in windows}
        | {f"padded mean {window}": y.AveragePool(count_include_pad=1, **window) for window in windows[1:5]}
        | {f"norm {window}": x.LpPool(p=1 + i, **window) for i, window in enumerate(windows[:3])}
        | {"one axis": x.Reshape([0, 6, 35]).MaxPool(kernel_shape=[4], strides=[3])}
    )


def resizing(g, x, y):
    def resized(sides, **attributes):
        return x.Resize("", "", sides, axes=[2, 3], **attributes)

    exact = {"coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"}
    corners = {"coordinate_transformation_mode": "align_corners"}
    return {
        "cubic": x.Resize("", [1.0, 1.0, 2.0, 2.0], mode="cubic"),
        "cubic, aligned": resized([8, 11], mode="cubic", **corners),
        "cubic, inside only": resized([9, 4], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1),
        "nearest-exact": resized([8, 10], **exact),
        "nearest-exact, down": resized([2, 3], **exact),
        "linear, antialiased": resized([2, 3], mode="linear", antialias=1, exclude_outside=1),
        "cubic, antialiased": resized([3, 4], mode="cubic", antialias=1, exclude_outside=1),
        "aspect kept": resized([10, 10], mode="linear", keep_aspect_ratio_policy="not_smaller"),
        "twice": resized([7, 9], mode="linear").Resize("", [1.0, 1.0, 2.0, 2.0]) + 1,
        "then convolved": x.Resize("", [1.0, 1.0, 2.0, 2.0], mode="linear").conv(6, 3),
    }


def products(g, x, y):
    keys, values = x.Reshape([0, 6, 35]), y.Reshape([0, 6, 35])
    vector = y.ReduceMean([2, 3], keepdims=0)
    return {
        "maps": x.MatMul(y.permute(0, 1, 3, 2)),
        "broadcast": x.permute(0, 1, 3, 2).MatMul(y.part(1, 0, 1)),
        "tokens": keys.permute(0, 2, 1).MatMul(g.normal(6, 9)) + g.normal(9),
        "constant first": g.call("MatMul", g.normal(4, 6), keys),
        "shifted identity": x.MatMul(g.call("EyeLike", np.zeros((7, 4)), k=-1)),
        "constant for each channel": x.MatMul(g.normal(6, 7, 2)),
        "vectors": x.MatMul(g.normal(7)).Concat(g.call("MatMul", g.normal(5), y), axis=2),
        "gemm with a map added": vector.Gemm(g.normal(6, 6), vector, alpha=0.5, beta=2.0),
        "einsum": keys.Einsum(values, equation="bcn,bdn->bcd"),
        "einsum, outer": vector.Einsum(vector, equation="bi,bj->bij"),
        "einsum, ellipsis": x.Einsum(y, equation="...ij,...kj->...ik"),
        "einsum, implicit": x.Einsum(g.normal(7, 3), equation="abcd,de"),
        "einsum of one": x.Einsum(equation="bchw->bwc"),
        "einsum of three": x.Einsum(vector, g.normal(7, 2), equation="bchw, bc, wk -> bkh"),
        "pooled by softmax": keys.part(1, 0, 1).Softmax().Einsum(values, equation="bin,bcn->bci"),
    }


def attention(g, x, y):
    def tokens(source, channels):
        return source.conv(6, channels, 1).Reshape([0, channels, -1])

    pooled = x.MaxPool(kernel_shape=[2, 2], strides=[2, 2])
    weights = tokens(x, 3).permute(0, 2, 1).MatMul(tokens(pooled, 3)).Softmax()
    query, key, value = (tokens(source, 8).permute(0, 2, 1) for source in (x, y, y))
    shared = (query.MatMul(key.permute(0, 2, 1)) * 0.3).Softmax()
    return {
        "as in sagan": tokens(pooled, 4).MatMul(weights.permute(0, 2, 1)),
        "on tokens": (query.MatMul(key.permute(0, 2, 1)) / 8**0.5).Softmax().MatMul(value),
        "weights used twice": shared.MatMul(value) + shared.part(2, 0, 8),
        "heads": x.Attention(y, x + y),
        "heads in the last axis": query.Attention(key, value, q_num_heads=2, kv_num_heads=2, scale=0.7),
        "shared heads": x.Attention(y.part(1, 0, 2), y.part(1, 2, 4).part(3, 0, 3)),
        "causal": x.Attention(y, y, is_causal=1),
        "added mask": x.Attention(y, y, g.normal(5, 5)),
        "boolean mask": x.Attention(y, y, np.eye(5, dtype=bool) | (g.normal(5, 5) > 0)),
        "a query without keys": x.Attention(y, y, np.tri(5, k=-1, dtype=bool)),
        "no key before the query": x.Attention(
            y, y, np.tri(5, k=1, dtype=bool) & (np.arange(5) > 1)[None], is_causal=1
        ),
        "computed mask": x.Attention(y, y, x.part(3, 0, 5).Round().Greater(np.float32(0))),
        "negative scale": (query.MatMul(key.permute(0, 2, 1)) * -3).Softmax().MatMul(value),
        "capped": x.Attention(y, y, softcap=1.5),
    }


def norms(g, x, y):
    statistics = g.normal(6), g.random.uniform(0.5, 2, 6)
    gain, shift = g.z.dense(8, 12).Unsqueeze([2, 3]).split(2, axis=1, num_outputs=2)
    grouped = (
        x.conv(6, 6).Reshape([0, 3, -1]).InstanceNormalization(np.ones(3), np.zeros(3)).Reshape(x.Shape())
    )
    centred = x - x.ReduceMean([1])
    return {
        "group": x.GroupNormalization(g.normal(6), g.normal(6), num_groups=2),
        "written group": grouped * g.normal(6, 1, 1) + g.normal(6, 1, 1),
        "instance": (x + 10).InstanceNormalization(g.normal(6), g.normal(6)),
        "adaptive instance": x.InstanceNormalization(np.ones(6), np.zeros(6)) * gain + shift,
        "layer": x.LayerNormalization(g.normal(*MAP), g.normal(*MAP), axis=1),
        "layer, channels last": x.permute(0, 2, 3, 1).LayerNormalization(g.normal(6)),
        "written layer": centred / (centred.Pow(2.0).ReduceMean([1]) + 1e-5).Sqrt(),
        "rms": x.RMSNormalization(g.normal(7)),
        "pixel": x * ((x * x).ReduceMean([1]) + 1e-8).Sqrt().Reciprocal(),
        "unit length": x / x.ReduceL2([1]).Clip(1e-12).Expand(x.Shape()),
        "lp": x.LpNormalization(axis=1) + y.LpNormalization(p=1),
        "conditional batch": (
            x.BatchNormalization(np.ones(6), np.zeros(6), *statistics) * gain + shift
        ).Relu(),
        "written conditional": ((y.conv(6, 6) - g.normal(6, 1, 1)) / 1.3 * (1 + gain) + shift)
        .Relu()
        .conv(6, 4),
    }


def filters(g, x, y):
    def depthwise(taps):
        return np.tile(taps, (6, 1, 1, 1))

    spread = x.Reshape([0, 6, 5, 1, 7, 1]).Pad([0] * 9 + [1, 0, 1]).Reshape([0, 6, 10, 14])
    folded = x.Reshape([-1, 1, 5, 7]).Pad([0, 0, 2, 2, 0, 0, 1, 1]).Conv(BLUR[None, None])
    mirrored = x.Pad([0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
    return {
        "up": spread.Pad([0, 0, 2, 2, 0, 0, 1, 1]).part(2, 0).Conv(depthwise(4 * BLUR), group=6),
        "down": x.Conv(depthwise(BLUR), g.normal(6), group=6, strides=[2, 2], pads=[1] * 4),
        "transposed": x.ConvTranspose(depthwise(BLUR), group=6, strides=[2, 2], pads=[1] * 4),
        "channels in the batch": folded.Reshape([-1, *MAP]),
        "reflected": mirrored.Conv(depthwise(np.outer([1, 2, 1], [-1, 0, 1]) / 4), group=6),
        "not separable": x.Conv(depthwise(g.normal(3, 3)), group=6),
        "stored noise": (y.conv(6, 6) + g.normal(5, 7) * 0.3 + g.normal(6, 1, 1)).LeakyRelu(alpha=0.2),
        "noise for each channel": y.conv(6, 6) + g.normal(1, *MAP),
    }


def volumes(g, x, y):
    def convolved(source, operator, shape, outputs, **window):
        return g.call(operator, source, g.normal(*shape, terms=20), g.normal(outputs), **window)

    deep, single = y.Reshape([0, 2, 3, 5, 7]), x.Unsqueeze([2])
    return {
        "causal, one frame": convolved(single, "Conv", (4, 6, 3, 3, 3), 4, pads=[2, 1, 1, 0, 1, 1]),
        "same sides": convolved(deep, "Conv", (3, 2, 3, 3, 3), 3, pads=[1] * 6).Relu(),
        "to one slice": convolved(deep, "Conv", (5, 2, 3, 1, 2), 5),
        "groups": convolved(deep, "Conv", (4, 1, 2, 3, 1), 4, group=2, strides=[2, 1, 2], pads=[1] * 6),
        "dilated": convolved(deep, "Conv", (3, 2, 3, 2, 2), 3, dilations=[2, 1, 2], pads=[3, 0, 0] * 2),
        "slices of padding": convolved(deep, "Conv", (3, 2, 1, 1, 1), 3, pads=[1, 0, 0, 2, 0, 0]),
        "transposed": convolved(deep, "ConvTranspose", (2, 3, 4, 4, 4), 3, strides=[2] * 3, pads=[1] * 6),
        "with gaps": convolved(deep, "ConvTranspose", (2, 2, 2, 1, 3), 4, group=2, strides=[3, 1, 2]),
    }


def warping(g, x, y):
    matrices = g.z.dense(8, 2, 3)
    grid = y.Reshape([0, 15, 7, 2]) * 1.5
    constant = g.call("Expand", g.normal(1, 3, 4, 2), g.call("Concat", x.Shape(end=1), [3, 4, 2], axis=0))
    columns = y.Reshape([0, 6, 35])
    return {
        f"{mode}, {padding}, {aligned=}": x.GridSample(
            grid, mode=mode, padding_mode=padding, align_corners=aligned
        )
        for mode in ("linear", "nearest", "cubic")
        for padding in ("zeros", "border", "reflection")
        for aligned in (0, 1)
    } | {
        "affine": x.GridSample(matrices.AffineGrid(x.Shape())),
        "aligned grid": matrices.AffineGrid(y.part(2, 0, 4).Shape(), align_corners=1),
        "constant grid": x.GridSample(constant),
        "planes": x.Reshape([-1, 2, 5, 7]).GridSample(grid.Reshape([-1, 5, 7, 2])).Reshape([-1, *MAP]),
        "patches": columns.Col2Im([10, 21], [2, 3], strides=[2, 3]),
        "overlapping patches": columns.Col2Im([5, 7], [3, 1], pads=[1, 0, 3, 0], dilations=[2, 1]),
    }


def branches(g, x, y):
    inner = x.conv(6, 6)
    styles = g.z.dense(8, 8).Unsqueeze([1]).Tile([1, 4, 1])
    moved = styles.permute(1, 0, 2) * g.normal(4, 1, 1)
    centre = g.normal(8)
    return {
        "residual": (x + x.Relu().conv(6, 6).Relu().conv(6, 6)).Relu(),
        "two convolutions": x.conv(6, 4) + y.conv(6, 4, 1),
        "used before and after its activation": inner.Relu() + inner,
        "upsampled shortcut": x.part(1, 0, 3).Resize("", [1.0, 1.0, 2.0, 2.0])
        + x.Resize("", [1.0, 1.0, 2.0, 2.0]).conv(6, 3),
        "excitation": x.conv(6, 4) * y.GlobalAveragePool().conv(6, 4, 1).Sigmoid(),
        "row of styles": styles.Gather(np.int64(2), axis=1).dense(8, 5),
        "overlapping styles": styles.part(1, 1, 3).split(2, axis=1, num_outputs=2)[1].Squeeze([1]),
        "batch on the second axis": moved.Gather(np.int64(3)) + moved.ReduceSum([0], keepdims=0),
        "batch on the last axis": g.call("MatMul", g.normal(3, 8), g.z.permute(1, 0)).Relu().permute(1, 0),
        "truncation": g.call("Where", np.arange(4)[:, None] < 2, (styles - centre) * 0.7 + centre, styles),
        "pixels as rows": x.permute(0, 2, 3, 1).Reshape([-1, 6]).dense(6, 2).Reshape([-1, 70]),
    }


def modulated(g, x, y):
    """As StyleGAN2 has it. The grouped form needs a fixed batch."""

    def layer(source, grouped, kernel=3, up=False, demodulated=True):
        images, style = g.batch, g.z.dense(8, 6) + 1
        stored = g.normal(4, 6, kernel, kernel, terms=6 * kernel**2)
        weights = stored[None] * style.Reshape([-1, 1, 6, 1, 1])
        scale = (weights.Pow(2.0).ReduceSum([2, 3, 4], keepdims=0) + 1e-8).Sqrt().Reciprocal()
        window = {"strides": [2, 2]} if up else {"pads": [kernel // 2] * 4}
        operator, sides = ("ConvTranspose", [11, 15]) if up else ("Conv", [5, 7])
        if grouped:
            weights = weights * scale.Reshape([-1, 4, 1, 1, 1]) if demodulated else weights
            weights = weights.permute(0, 2, 1, 3, 4) if up else weights
            weights = weights.Reshape([-1, 4 if up else 6, kernel, kernel])
            result = g.call(operator, source.Reshape([1, -1, 5, 7]), weights, group=images, **window)
            result = result.Reshape([images, 4, *sides])
        else:
            stored = stored.swapaxes(0, 1) if up else stored
            result = g.call(operator, source * style.Unsqueeze([2, 3]), stored, **window)
            result = result * scale.Unsqueeze([2, 3]) if demodulated else result
        result = result.Conv(np.tile(4 * BLUR, (4, 1, 1, 1)), group=4, pads=[1] * 4) if up else result
        return (result + g.normal(4, 1, 1)).LeakyRelu(alpha=0.2) * 2**0.5

    constant = g.call("Expand", g.normal(1, *MAP), x.Shape())
    results = {}
    for grouped in (False,) if g.batch == "N" else (False, True):
        results |= {
            f"plain, {grouped=}": layer(x, grouped),
            f"first, {grouped=}": layer(constant, grouped),
            f"up, {grouped=}": layer(x, grouped, up=True),
            f"to rgb, {grouped=}": layer(y, grouped, kernel=1, demodulated=False),
        }
    if g.batch != "N":
        predicted = g.z.dense(8, 2 * 6 * 9).Reshape([-1, 6, 3, 3])
        folded = x.Reshape([1, -1, 5, 7]).Conv(predicted, g.z.dense(8, 2).Reshape([-1]), group=g.batch)
        results["weights from a layer"] = folded.Reshape([g.batch, -1])
    return results


FAMILIES = [
    arithmetic,
    functions,
    activations,
    indexing,
    assignments,
    reductions,
    pooling,
    resizing,
    products,
    attention,
    norms,
    filters,
    volumes,
    warping,
    branches,
    modulated,
]
