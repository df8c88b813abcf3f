"""Published generators, and the ONNX standard's own operator tests."""

import numpy as np
import pytest

from onnx_models import assert_close, generate, kinds, onnx

# For each: whether its output has the channels first, and the layers that it should come down to.
MODELS = {
    "doodle-keras3": (False, ["dense", "tconv", "tconv", "tconv", "conv"]),
    "mnist-cwgan-dynamo": (True, ["dense", "tconv", "tconv", "conv"]),
    "mnist-dcgan-dynamo": (True, ["dense", "tconv", "tconv", "tconv"]),
    "mnist-dcgan-legacy": (True, ["dense", "tconv", "tconv", "tconv"]),
    "omori-convt": (True, ["dense", *["group_norm", "tconv"] * 3]),
}


@pytest.mark.parametrize("name", MODELS)
def test_published_model(program, shared, device, name):
    folder = shared / "onnx" / name
    channels_first, layers = MODELS[name]
    labels = np.load(folder / "labels.npy") if (folder / "labels.npy").exists() else None
    latents = np.load(folder / "latents.npy")
    images = generate(program, folder / "model.onnx", latents, device=device, labels=labels)
    assert_close(images, np.load(folder / "expected.npy"), channels_first)
    assert kinds(program, folder / "model.onnx") == layers


def with_weights_inside(case, path):
    """The standard's tests give the weights as inputs. Saves the model with them as initializers."""
    model = onnx.load(case / "model.onnx")
    for index, file in enumerate(sorted(case.glob("test_data_set_0/input_*.npy"))[1:], 1):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.load(file), model.graph.input[index].name)
        )
    onnx.save(model, path)
    return path


def standard_cases(shared, training):
    cases = [
        case for case in sorted(shared.glob("onnx/onnx-node/test_*")) if ("training" in case.name) == training
    ]
    assert cases
    return cases


def test_standard_operator_tests(program, shared, device, tmp_path):
    for case in standard_cases(shared, training=False):
        path = with_weights_inside(case, tmp_path / f"{case.name}.onnx")
        images = generate(program, path, np.load(case / "test_data_set_0/input_0.npy"), device=device)
        assert_close(images, np.load(case / "test_data_set_0/output_0.npy"))


def test_standard_training_tests_are_refused(program, shared, tmp_path):
    for case in standard_cases(shared, training=True):
        line = program.fails("inspect", with_weights_inside(case, tmp_path / "model.onnx"))
        assert "node 0" in line and "BatchNormalization" in line and "training_mode" in line
