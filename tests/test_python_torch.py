"""The Python package with PyTorch: exports, tensors on the CPU and the GPU, and the data set."""

import pickle
import sys

import numpy as np
import pytest

from conftest import Program
from small_models import save_model
from test_library import PACKAGE, import_package
from waiting import running

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
facegen = import_package()
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Conditional(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(7, 4)
        self.dense = nn.utils.spectral_norm(nn.Linear(12, 8 * 4 * 4))
        self.body = nn.Sequential(
            nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.ConvTranspose2d(8, 3, 4, 2, 1), nn.Tanh()
        )

    def forward(self, latent, label):
        return self.body(self.dense(torch.cat([latent, self.embedding(label)], 1)).view(-1, 8, 4, 4))


class Small(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.dense, self.function = nn.Linear(8, 3 * 4 * 4), function

    def forward(self, latent, *named):
        return self.function(self.dense(latent), *named).tanh().view(-1, 3, 4, 4)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model") / "small.onnx", classes=5)[-1]


@pytest.fixture
def small(path):
    return facegen.Generator(path, devices="cpu")


@pytest.fixture
def cuda(gpu):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")


def test_a_module_in_training_is_exported_and_left_as_it_was(program, tmp_path):
    module, latents, labels = Conditional(), torch.randn(5, 8), torch.tensor([6, 0, 3, 3, 1])
    module(latents, labels)
    state = {name: value.clone() for name, value in module.state_dict().items()}
    generator = facegen.Generator.from_torch(
        nn.DataParallel(module).cpu(), (8,), class_count=7, devices="cpu"
    )
    assert module.training and all(value.equal(state[name]) for name, value in module.state_dict().items())

    expected = module.eval()(latents, labels).detach().permute(0, 2, 3, 1)
    np.testing.assert_allclose(generator(latents, labels, dtype=torch.float32), expected, atol=1e-5)
    generator.save(tmp_path / "saved.onnx")
    program("generate", "--model", "saved.onnx", "--devices", "cpu", "--count", 9, "-o", "a.npy")
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(generator)).sample(9), np.load(tmp_path / "a.npy")
    )


def test_one_hot_labels_named_inputs_and_noise():
    module = Small(lambda values, label, psi: (values + label @ torch.linspace(0, 1, 5)[:, None]) * psi)
    options = {"class_count": 5, "one_hot": True, "inputs": {"psi": [0.9]}, "devices": "cpu"}
    generator = facegen.Generator.from_torch(module, (8,), **options)
    latents, psi = torch.randn(5, 8), torch.rand(5, 1)
    expected = module(latents, torch.eye(5), psi).detach().permute(0, 2, 3, 1)
    np.testing.assert_allclose(generator(latents, inputs={"psi": psi}, dtype="float32"), expected, atol=1e-5)
    with pytest.warns(UserWarning, match="draws random noise"):
        facegen.Generator.from_torch(Small(lambda values: values + torch.randn_like(values)), (8,))


def test_an_export_that_differs_says_where():
    module = Small(lambda values: values * 2 if len(values) == 1 else values)
    with pytest.raises(
        facegen.InputError, match=r"differs from PyTorch .* \(image, row, column, channel\) = \("
    ):
        facegen.Generator.from_torch(module, latent_shape=(8,))
    with pytest.raises(TypeError, match="found OrderedDict"):
        facegen.Generator.from_torch(module.state_dict(), latent_shape=(8,))


def test_a_module_that_cannot_be_exported_is_told_what_to_change():
    with pytest.raises(facegen.InputError, match=r"forward\(torch.float32 \(1, 9\)\) fails .* latent_shape"):
        facegen.Generator.from_torch(Small(lambda values: values), latent_shape=(9,))
    with pytest.raises(facegen.InputError, match=r"cannot export .*torch\.where"):
        facegen.Generator.from_torch(Small(lambda values: values if values.sum() > 0 else -values), (8,))


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_tensors_of_any_type_and_layout(small, request, place, dtype):
    if place == "cuda":
        request.getfixturevalue("cuda")
    values, labels = torch.randint(-8, 8, (6, 8)) / 4, torch.tensor([4, 0, 2, 2, 1, 3])
    expected = small(values.numpy(), labels.numpy())
    latents = values.to(place, dtype).requires_grad_()
    for form in latents, latents.T.contiguous().T, latents.repeat(1, 2)[:, 8:]:
        np.testing.assert_array_equal(small(form, labels.to(place)), expected)


class OnlyCudaInterface:
    def __init__(self, tensor, **more):
        self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__ | more


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("protocol", ["dlpack", "interface", "interface with a stream"])
def test_gpu_memory_in_the_order_of_the_callers_stream(protocol):
    """The stream is still to write the latents, and to overwrite the images, when facegen is called."""
    generator, stream = facegen.Generator(devices=0), torch.cuda.Stream()
    values = generator.latents(3000)
    expected, source = generator(values), torch.from_numpy(values).cuda()
    latents, images = torch.zeros_like(source), torch.zeros(3002, 64, 64, 3, dtype=torch.uint8, device="cuda")
    more = {"version": 3, "stream": stream.cuda_stream} if "stream" in protocol else {}
    wrap = (
        (lambda tensor: tensor) if protocol == "dlpack" else lambda tensor: OnlyCudaInterface(tensor, **more)
    )
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(300_000_000)
        latents.copy_(source)
        images.fill_(7)
        generator(wrap(latents), out=wrap(images[1:-1]))
        found = images.cpu().numpy()
    assert np.array_equal(found[1:-1], expected) and (found[[0, -1]] == 7).all()


@pytest.mark.usefixtures("cuda")
def test_samples_stay_on_the_gpu(path, small):
    generator = facegen.Generator(path)
    batches = list(facegen.torch.Samples(generator, 16, 40, device="cuda"))
    assert all(images.is_cuda and labels.is_cuda for images, labels in batches)
    found = torch.cat([images for images, _ in batches]).permute(0, 2, 3, 1).cpu()
    np.testing.assert_array_equal(found, generator.sample(40, dtype="float32"))
    with pytest.raises(facegen.InputError, match="GPUs only"):
        small.sample(16, out=batches[0][0].permute(0, 2, 3, 1))
    with pytest.raises(facegen.Error, match="forked worker"):
        samples = facegen.torch.Samples(generator, 16, 40)
        list(torch.utils.data.DataLoader(samples, None, num_workers=1, multiprocessing_context="fork"))


def test_samples_are_the_sequence_in_order(small):
    samples = facegen.torch.Samples(small, batch_size=16, count=41, seed=3, first=2, dtype="uint8")
    for epoch in range(2):
        samples.set_epoch(epoch)
        loader = torch.utils.data.DataLoader(samples, None, num_workers=2 * epoch)
        images, labels = zip(*loader, strict=True)
        first = 2 + 41 * epoch
        assert [len(batch) for batch in images] == [16, 16, 9] and len(loader) == 3
        np.testing.assert_array_equal(torch.cat(images).permute(0, 2, 3, 1), small.sample(41, 3, first))
        assert torch.cat(labels).tolist() == [index % 5 for index in range(first, first + 41)]


def test_workers_may_fork_after_an_export_on_a_machine_without_a_gpu():
    if torch.cuda.device_count():
        pytest.skip("this machine has a GPU")
    generator = facegen.Generator.from_torch(Small(lambda values: values), (8,))
    samples = facegen.torch.Samples(generator, batch_size=4, count=12)
    loader = torch.utils.data.DataLoader(samples, None, num_workers=2, multiprocessing_context="fork")
    found = torch.cat([images for images, _ in loader]).permute(0, 2, 3, 1)
    np.testing.assert_array_equal(found, generator.sample(12, dtype="float32"))


def test_ranks_share_any_count_in_equally_many_batches(small):
    for ranks, batch_size, count in np.ndindex(5, 4, 45):
        shares = [facegen.torch.Samples(small, batch_size + 1, count) for _ in range(ranks + 1)]
        for rank, share in enumerate(shares):
            share._rank, share._rank_count = rank, len(shares)
        batches = [share._batch(step) for share in shares for step in range(len(share))]
        assert sorted(index for batch in batches for index in batch) == list(range(count))
        assert all(1 <= len(batch) <= batch_size + 1 for batch in batches)
        assert len({len(share) for share in shares}) == 1 or batch_size == 0 or count < len(shares)


def test_each_image_comes_once_across_ranks_and_workers(small, path, tmp_path):
    """Rank 0 forks its workers, and rank 1 spawns one."""
    (tmp_path / "train.py").write_text("""
import sys, numpy, torch, facegen
if __name__ == "__main__":
    rank = int(sys.argv[2])
    samples = facegen.torch.Samples(facegen.Generator(sys.argv[1], devices="cpu"), 8, 81, dtype="uint8")
    torch.distributed.init_process_group("gloo", f"file://{sys.argv[3]}", rank=rank, world_size=2)
    loader = torch.utils.data.DataLoader(
        samples, None, num_workers=2 - rank, multiprocessing_context=["fork", "spawn"][rank])
    numpy.save(f"{rank}.npy", torch.cat([images for images, _ in loader]).permute(0, 2, 3, 1))
    torch.distributed.barrier()
""")
    train = Program([sys.executable, "train.py", path], tmp_path, PACKAGE | {"GLOO_SOCKET_IFNAME": "lo"})
    with running(train.start(1, tmp_path / "meeting")) as other:
        train(0, tmp_path / "meeting", timeout=300)
        assert other.wait(60) == 0
    found = [image.tobytes() for rank in (0, 1) for image in np.load(tmp_path / f"{rank}.npy")]
    assert sorted(found) == sorted(image.tobytes() for image in small.sample(81))
