"""The Inception v3 of 2015-12-05 (Szegedy et al. 2016), under the names of pytorch-fid's checkpoint."""

import numpy as np

from ._graph import Graph

URL = "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth"
SIDE = 299
EPSILON = 1e-3
CLASSES = 1008
SPATIAL_CHANNELS, SPATIAL_SIDE = 7, 17


def _prepare(graph: Graph, convention: str) -> str:
    """Resizing and scaling commute, so the scaling is done first."""
    middle = 127.5 if convention == "pytorch-fid" else 128.0
    x = graph("Div", graph("Sub", graph.images, middle), middle)
    inputs = (x, "", "", [SIDE, SIDE])
    if convention == "clean-fid":  # Pillow's bicubic filter, on floats
        x = graph(
            "Resize", *inputs, axes=[2, 3], mode="cubic", cubic_coeff_a=-0.5, antialias=1, exclude_outside=1
        )
        return graph("Clip", x, -1.0, 255 / middle - 1)
    centres = "asymmetric" if convention == "adm" else "half_pixel"  # TensorFlow 1 has no half-pixel shift
    return graph("Resize", *inputs, axes=[2, 3], mode="linear", coordinate_transformation_mode=centres)


class _Layers:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def linear(self, x: str, name: str, stride: int = 1, padded: bool = True) -> str:
        """A convolution with its batch norm. One with a stride is never padded."""
        take = self.graph.weights.take
        kernel = take(f"{name}.conv.weight")
        scale = take(f"{name}.bn.weight") / np.sqrt(take(f"{name}.bn.running_var") + EPSILON)
        bias = take(f"{name}.bn.bias") - scale * take(f"{name}.bn.running_mean")
        pads = [side // 2 if padded and stride == 1 else 0 for side in kernel.shape[2:]]
        kernel = kernel * scale[:, None, None, None]
        return self.graph("Conv", x, kernel, bias, strides=[stride, stride], pads=2 * pads)

    def conv(self, x: str, name: str, stride: int = 1, padded: bool = True) -> str:
        return self.graph("Relu", self.linear(x, name, stride, padded))

    def branch(self, x: str, name: str, length: int, last_stride: int = 1) -> str:
        for number in range(1, length + 1):
            x = self.conv(x, f"{name}_{number}", last_stride if number == length else 1)
        return x

    def average_branch(self, x: str, block: str) -> str:
        """The mean leaves the padding out, so it can follow the convolution, which leaves fewer channels."""
        x = self.linear(x, f"{block}.branch_pool")
        return self.graph("Relu", self.graph("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4))

    def halve(self, x: str) -> str:
        return self.graph("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])

    def join(self, *branches: str) -> str:
        return self.graph("Concat", *branches, axis=1)

    def stem(self, x: str) -> str:
        x = self.conv(x, "Conv2d_1a_3x3", stride=2)
        x = self.conv(x, "Conv2d_2a_3x3", padded=False)
        x = self.halve(self.conv(x, "Conv2d_2b_3x3"))
        x = self.conv(x, "Conv2d_3b_1x1")
        return self.halve(self.conv(x, "Conv2d_4a_3x3", padded=False))

    def block_35(self, x: str, block: str) -> str:
        return self.join(
            self.conv(x, f"{block}.branch1x1"),
            self.branch(x, f"{block}.branch5x5", 2),
            self.branch(x, f"{block}.branch3x3dbl", 3),
            self.average_branch(x, block),
        )

    def block_17(self, x: str, block: str) -> tuple[str, str]:
        """Also returns the first branch."""
        first = self.conv(x, f"{block}.branch1x1")
        others = self.branch(x, f"{block}.branch7x7", 3), self.branch(x, f"{block}.branch7x7dbl", 5)
        return self.join(first, *others, self.average_branch(x, block)), first

    def block_8(self, x: str, block: str, is_last: bool) -> str:
        branches = [self.conv(x, f"{block}.branch1x1")]
        for name, length in ((f"{block}.branch3x3", 1), (f"{block}.branch3x3dbl", 2)):
            trunk = self.branch(x, name, length)
            branches += [self.conv(trunk, f"{name}_{length + 1}{fork}") for fork in "ab"]
        if not is_last:
            return self.join(*branches, self.average_branch(x, block))
        # The graph of 2015 has a maximum here, unlike the paper.
        largest = self.graph("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
        return self.join(*branches, self.conv(largest, f"{block}.branch_pool"))


def build(graph: Graph, convention: str) -> None:
    weights, layers = graph.weights, _Layers(graph)
    classifier = weights.take("fc.weight") if "fc.weight" in weights.arrays else None
    if classifier is not None and len(classifier) != CLASSES:
        raise ValueError(
            f"{weights.source}: has {len(classifier)} classes (expected {CLASSES}); torchvision's "
            "Inception is another network, and gives other scores"
        )
    x = layers.stem(_prepare(graph, convention))
    for letter in "bcd":
        x = layers.block_35(x, f"Mixed_5{letter}")
    x = layers.join(
        layers.conv(x, "Mixed_6a.branch3x3", stride=2),
        layers.branch(x, "Mixed_6a.branch3x3dbl", 3, last_stride=2),
        layers.halve(x),
    )
    first_branches = {}
    for letter in "bcde":
        x, first_branches[letter] = layers.block_17(x, f"Mixed_6{letter}")
    x = layers.join(
        layers.branch(x, "Mixed_7a.branch3x3", 2, last_stride=2),
        layers.branch(x, "Mixed_7a.branch7x7x3", 4, last_stride=2),
        layers.halve(x),
    )
    x = layers.block_8(layers.block_8(x, "Mixed_7b", is_last=False), "Mixed_7c", is_last=True)
    weights.check_all_taken("num_batches_tracked", "fc.bias")

    features = graph("Flatten", graph("GlobalAveragePool", x))
    graph.output("features", features, 2048)
    spatial = graph("Slice", first_branches["d"], [0], [SPATIAL_CHANNELS], [1])
    spatial = graph("Flatten", graph("Transpose", spatial, perm=[0, 2, 3, 1]))
    graph.output("spatial", spatial, SPATIAL_CHANNELS * SPATIAL_SIDE**2)
    if classifier is not None:  # the Inception Score leaves the bias out
        graph.output("logits", graph("MatMul", features, classifier.T), CLASSES)
