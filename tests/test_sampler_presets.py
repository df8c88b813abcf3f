"""The presets on ONNX denoisers, against each paper's equations in float64."""

import itertools
import json

import numpy as np
import pytest

from sampler_models import (
    Denoiser,
    assert_close,
    generate,
    random_labels,
    save_decoder,
    save_graph,
    start_noise,
    step_noise,
)

SHAPE, SEED, IMAGES = (4, 4, 6), 3, range(5)
NOISE = start_noise(SEED, IMAGES, SHAPE).astype(float)


def run(program, network, *words, device="cpu", **saving):
    network.save(program.folder / "net.onnx", **saving)
    return generate(program, "net.onnx", "--seed", SEED, *words, count=len(IMAGES), device=device)


def guided(network, weight, channels=4, classes=1000):
    def denoise(x, time):
        output, null = (
            network(x, time, random_labels(SEED, IMAGES, classes)),
            network(x, time, [classes] * len(x)),
        )
        output[:, :channels] = (null + weight * (output - null))[:, :channels]
        return output

    return denoise


def heun(slope, x, times, corrects_last):
    for step, (now, then) in enumerate(itertools.pairwise(times), 2):
        first = slope(x, now, now)
        corrects = corrects_last or step < len(times)
        second = slope(x + (then - now) * first, then, now) if corrects else first
        x = x + (then - now) * (first + second) / 2
    return x


def karras_sigmas(steps):
    return [*np.linspace(80 ** (1 / 7), 0.002 ** (1 / 7), steps) ** 7, 0]


def test_dit(program, device):
    network = Denoiser(outputs=8, rows=1001, frequency=0.01)
    decode = save_decoder(program.folder / "decoder.onnx")
    times = [999, 832, 666, 500, 333, 166, 0]  # a running sum of 166.5, rounded to even
    alpha_bar = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))[times]
    x = NOISE
    for step, (time, now, then) in enumerate(zip(times, alpha_bar, [*alpha_bar[1:], 1], strict=True)):
        epsilon, v = np.split(guided(network, 1.5, 3)(x, time), 2, axis=1)
        beta = 1 - now / then
        x = (x - beta / np.sqrt(1 - now) * epsilon) / np.sqrt(1 - beta)
        if time > 0:
            variance = beta ** ((1 + v) / 2) * (beta * (1 - then) / (1 - now)) ** ((1 - v) / 2)
            x += np.sqrt(variance) * step_noise(SEED, IMAGES, step, SHAPE)
    words = ["--preset", "dit", "--steps", 7, "--decoder", "decoder.onnx"]
    assert_close(run(program, network, *words, time_type=np.int64, device=device), decode(x / 0.18215))


def test_sit_takes_heun_to_the_very_end(program):
    network = Denoiser(rows=1001)
    denoise = guided(network, 1.5, 3)
    expected = heun(lambda x, time, _: denoise(x, time), NOISE, np.linspace(0, 1, 126), True)
    assert_close(run(program, network, "--preset", "sit", "--guidance", 1.5), expected, 2e-5)


def test_repa_guides_both_evaluations_of_a_step_by_its_first_time(program):
    network = Denoiser(rows=1001)

    def slope(x, time, start):
        return guided(network, 1.8 if 0.299 < start < 0.701 else 1)(x, time)

    words = [
        "--preset",
        "repa",
        "--sampler",
        "heun",
        "--steps",
        10,
        "--guidance",
        1.8,
        "--guidance-interval",
        "0.3,0.7",
    ]
    assert_close(run(program, network, *words), heun(slope, NOISE, np.linspace(1, 0, 11), False), 2e-5)


@pytest.mark.parametrize("preset", ["sit", "repa"])
def test_euler_maruyama(program, preset, device):
    network, x = Denoiser(rows=1001), NOISE
    denoise = guided(network, 2, 3 if preset == "sit" else 4)
    for step, (now, then) in enumerate(itertools.pairwise([*np.linspace(1, 0.04, 9), 0])):
        velocity = -denoise(x, 1 - now) if preset == "sit" else denoise(x, now)
        score = -((1 - now) * velocity + x) / now
        x = x + (then - now) * (velocity - now * score)
        x += (then > 0) * np.sqrt(2 * now * (now - then)) * step_noise(SEED, IMAGES, step, SHAPE)
    words = ["--preset", preset, "--sampler", "euler-maruyama", "--steps", 9, "--guidance", 2]
    assert_close(run(program, network, *words, device=device), x)


def test_edm(program):
    network, labels = Denoiser(rows=10, one_hot=True, frequency=0.1), random_labels(SEED, IMAGES, 10)
    expected = heun(
        lambda x, sigma, _: (x - network(x, sigma, labels)) / sigma, 80 * NOISE, karras_sigmas(18), False
    )
    assert_close(run(program, network, "--preset", "edm", time="sigma"), expected)


@pytest.mark.parametrize(
    ("sampler", "churn", "interval", "factor"),
    [("heun", 40, None, None), ("heun", 2, (0.05, 50), 1.1), ("euler", 3, (0, 1), 0.9)],
)
def test_edm_with_churn(program, device, sampler, churn, interval, factor):
    network, x = Denoiser(outputs=8, frequency=0.1), 80 * NOISE
    low, high = interval or (0, np.inf)

    def slope(x, sigma):
        return (x - network(x, sigma)[:, :4]) / sigma

    for step, (now, then) in enumerate(itertools.pairwise(karras_sigmas(9))):
        raised = now * (1 + min(churn / 9, np.sqrt(2) - 1) * (low <= now <= high))
        x = x + (factor or 1) * np.sqrt(raised**2 - now**2) * step_noise(SEED, IMAGES, step, SHAPE)
        first = slope(x, raised)
        second = slope(x + (then - raised) * first, then) if sampler == "heun" and then > 0 else first
        x = x + (then - raised) * (first + second) / 2
    words = ["--preset", "edm", "--sampler", sampler, "--steps", 9, "--churn", churn]
    words += ["--churn-interval", f"{low},{high}", "--churn-noise", factor] if interval else []
    assert_close(run(program, network, *words, device=device), x)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--churn 1", "--churn needs a diffusion model"),
        ("--preset sit --churn 1", "needs the schedule of --preset edm"),
        ("--preset edm --sampler ddpm --churn 1", "--sampler heun or euler"),
        ("--preset edm --churn-noise 1.003", "--churn-noise needs --churn"),
        ("--preset edm --churn-interval 1,2", "--churn-interval needs --churn"),
        ("--preset edm --churn=-1", "--churn: found"),
        ("--preset edm --churn 1 --churn-noise 3", "--churn-noise: found 3"),
        ("--preset edm --churn 1 --churn-noise 0", "--churn-noise: found '0'"),
        ("--preset edm --churn 1 --churn-interval 90,99", "holds none of the steps' times"),
    ],
)
def test_churn_that_would_not_be_edms_is_refused(program, words, cause):
    Denoiser((3, 4, 4)).save(program.folder / "net.onnx")
    assert cause in program.fails(
        "generate", "--model", "net.onnx", *words.split(), "--count", 1, "-o", "a.npy"
    )


@pytest.mark.parametrize("change", ["--churn 2", "--churn-interval 1,9", "--churn-noise 1.003"])
def test_a_run_is_not_resumed_with_other_churn(program, change):
    Denoiser((3, 4, 4)).save(program.folder / "net.onnx")
    words = ["generate", "--model", "net.onnx", "--preset", "edm", "--churn", 1, "--count", 2]
    words += ["--shard-size", 1, "--resume", "-o", "%d.npy"]
    program(*words)
    assert change.split()[0][2:] in program.fails(*words, *change.split())


def test_edm2_with_a_guide_and_its_latents(program, device):
    network, guide = Denoiser(rows=10, one_hot=True, frequency=0.1), Denoiser(frequency=0.1, seed=1)
    guide.save(program.folder / "guide.onnx", time="sigma")
    decode, labels = save_decoder(program.folder / "decoder.onnx"), random_labels(SEED, IMAGES, 10)

    def slope(x, sigma, _):
        return (x - guide(x, sigma) - 1.4 * (network(x, sigma, labels) - guide(x, sigma))) / sigma

    latents = heun(slope, 80 * NOISE, karras_sigmas(32), False)
    deviations, means = np.reshape([[4.17, 4.62, 3.71, 3.28], [5.81, 3.25, 0.12, -2.15]], (2, 4, 1, 1))
    words = [
        "--preset",
        "edm2",
        "--guidance",
        1.4,
        "--guide-model",
        "guide.onnx",
        "--decoder",
        "decoder.onnx",
    ]
    assert_close(run(program, network, *words, device=device), decode(latents / 0.5 * deviations + means))


def test_a_one_hot_null_class_is_all_zeros(program):
    network = Denoiser(rows=10, one_hot=True)
    found = run(program, network, "--preset", "edm", "--timesteps", 2, "--guidance", 3, "--classes", 10)
    assert_close(found, guided(network, 3, classes=10)(2 * NOISE, 2))


def test_given_times_and_named_inputs(program):
    network = Denoiser()
    found = run(
        program,
        network,
        "--preset",
        "sit",
        "--sampler",
        "euler",
        "--timesteps",
        "0,0.75",
        "--input",
        "bias=2",
        named_input="bias",
    )
    x = NOISE + 0.75 * (network(NOISE, 0) + 2)
    assert_close(found, x + 0.25 * (network(x, 0.75) + 2))


@pytest.mark.parametrize("sampler", ["ddpm", "ddim", "euler", "euler-ancestral", "heun", "dpm++2m"])
@pytest.mark.parametrize("preset", ["repa", "edm"])
def test_every_solver_finds_the_one_image_of_a_denoiser_that_knows_no_other(program, preset, sampler):
    onnx = pytest.importorskip("onnx")

    node, image = onnx.helper.make_node, np.float32(NOISE[:1, :3])
    nodes = [node("Sub", ["x", "image"], ["noise"]), node("Div", ["noise", "t"], ["velocity"])]
    if preset == "edm":
        nodes += [node("Mul", ["velocity", "t"], ["again"]), node("Sub", ["x", "again"], ["x0"])]
    save_graph(
        program.folder / "net.onnx",
        nodes,
        {"x": (np.float32, image.shape[1:]), "t": (np.float32, [1, 1, 1])},
        {"image": image},
    )
    found = generate(
        program, "net.onnx", "--preset", preset, "--sampler", sampler, "--steps", 6, "--guidance", 1
    )
    assert_close(found, image.repeat(2, axis=0))


@pytest.mark.parametrize(
    ("words", "rule"),
    [
        (["--preset", "sit"], lambda x: 127.5 * x + 128),
        (["--preset", "repa"], lambda x: (x + 1) / 2 * 255),
        (["--preset", "repa", "--quantize", "round"], lambda x: 127.5 * x + 128),
        (["--preset", "edm2"], lambda x: 255 * x),
    ],
)
def test_each_preset_makes_its_script_s_bytes(program, words, rule):
    save_decoder(program.folder / "decoder.onnx")
    common = ["--steps", 2, "--decoder", "decoder.onnx", "--seed", SEED]
    values = run(program, Denoiser(rows=1001), *words[:2], *common[:4], "--classes", 1000)
    program(
        "generate",
        "--model",
        "net.onnx",
        *words,
        *common,
        "--classes",
        1000,
        "--count",
        5,
        "--devices",
        "cpu",
        "-o",
        "a.npz",
    )
    with np.load(program.folder / "a.npz") as saved:
        assert np.array_equal(saved["arr_0"], rule(values).clip(0, 255).astype(np.uint8))
        assert np.array_equal(saved["arr_1"], random_labels(SEED, IMAGES, 1000))


@pytest.mark.parametrize(
    ("words", "evaluations", "ends"),
    [
        (["--preset", "dit"], 500, [999, 0]),
        (["--preset", "dit", "--guidance", 1], 250, [999, 0]),
        (["--preset", "sit"], 250, [0, 0.992]),
        (["--preset", "repa"], 100, [1, 0.02]),
        (["--preset", "repa", "--guidance-interval", "0,0.7"], 85, [1, 0.02]),
        (["--preset", "edm", "--classes", 5], 35, [80, 0.002]),
        (["--preset", "edm2", "--classes", 5], 63, [80, 0.002]),
    ],
)
def test_inspect_counts_the_evaluations_and_lists_the_times(program, words, evaluations, ends):
    Denoiser(outputs=8, rows=1001).save(program.folder / "net.onnx")
    report = json.loads(program("inspect", "net.onnx", *words, "--devices", "cpu", "--json").stdout)
    sampler = report["sampler"]
    assert sampler["evaluations"] == evaluations
    assert len(sampler["times"]) == int(sampler["settings"]["steps"])
    assert [sampler["times"][0], sampler["times"][-1]] == pytest.approx(ends)
    assert (
        report["flops"]
        == sum(network["invocations"] * network["flops"] for network in report["networks"])
        > 0
    )
    assert f"{evaluations} an image" in program("inspect", "net.onnx", *words, "--devices", "cpu").stdout
