"""The course's network format in NumPy float64, from its description. It shares no code with the program."""

import numpy as np

CHANNELS = [512, 256, 128, 64, 3]


def array_shapes():
    """Name and shape of each array, in the file's order."""
    for layer, outputs in enumerate(CHANNELS):
        yield f"weights{layer}", (5, 5, outputs, CHANNELS[layer - 1]) if layer else (100, 8192)
        yield f"bias{layer}", (outputs if layer else 8192,)
        if outputs != 3:
            yield from ((f"{name}{layer}", (outputs,)) for name in ("beta", "gamma", "mean", "variance"))


def read(path):
    with open(path, "rb") as file:
        return {
            name: np.fromfile(file, "<f4", np.prod(shape)).reshape(shape) for name, shape in array_shapes()
        }


def write(path, network):
    path.write_bytes(b"".join(network[name].astype("<f4").tobytes() for name, _ in array_shapes()))
    return path


def random_network(seed):
    """Half of its gammas are negative."""
    random = np.random.default_rng(seed)
    network = {}
    for name, shape in array_shapes():
        terms = 100 / 3 if name == "weights0" else shape[-1] * 25 / 8
        deviation = terms**-0.5 if name.startswith("weights") else 0.8 if name.startswith("gamma") else 0.2
        values = (
            random.uniform(0.5, 2, shape)
            if name.startswith("variance")
            else random.normal(0, deviation, shape)
        )
        network[name] = values.astype(np.float32)
    return network


def transposed_convolution(maps, weights):
    count, side = maps.shape[:2]
    padded = np.zeros((count, 2 * side + 3, 2 * side + 3, weights.shape[2]))
    for i, j in np.ndindex(5, 5):
        padded[:, i : i + 2 * side : 2, j : j + 2 * side : 2] += np.tensordot(maps, weights[i, j], (3, 1))
    return padded[:, 1:-2, 1:-2]


def generate(network, latents):
    wide = {name: values.astype(np.float64) for name, values in network.items()}
    maps = (latents.astype(np.float64) @ wide["weights0"] + wide["bias0"]).reshape(-1, 4, 4, 512)
    for layer in range(4):
        beta, gamma, mean, variance = (
            wide[f"{name}{layer}"] for name in ("beta", "gamma", "mean", "variance")
        )
        maps = np.maximum(gamma * (maps - mean) / np.sqrt(variance + 1e-5) + beta, 0)
        maps = transposed_convolution(maps, wide[f"weights{layer + 1}"]) + wide[f"bias{layer + 1}"]
    return np.tanh(maps)
