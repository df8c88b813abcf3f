"""from_torch on denoisers, and the data set's labels for them."""

import pickle

import numpy as np
import pytest

from sampler_models import assert_close, random_labels, save_decoder, start_noise
from test_library import import_package

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
facegen = import_package()
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Flow(nn.Module):
    """As REPA's network does, it drops labels in training and has a second output."""

    def __init__(self, channels):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.mix = nn.Embedding(6, channels), nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x, t, y):
        if self.training:
            y = torch.where(torch.rand(len(y)) < 0.5, 5, y)
        return torch.tanh(self.mix(x) + (self.table(y) * t[:, None])[:, :, None, None]), x


@pytest.mark.parametrize("is_large", [False, True])
def test_a_denoiser_with_a_preset_and_a_decoder(tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr("facegen._export.MAX_INLINE_BYTES", 0)
    module, decode = Flow(16), save_decoder(tmp_path / "decoder.onnx", 16)
    settings = {"preset": "repa", "steps": 4, "decoder": tmp_path / "decoder.onnx", "devices": "cpu"}
    generator = facegen.Generator.from_torch(module, (16, 4, 6), class_count=5, **settings)
    generator = pickle.loads(pickle.dumps(generator))
    x, labels = torch.from_numpy(start_noise(0, range(3), (16, 4, 6))), random_labels(0, range(3), 5)
    with torch.no_grad():
        for time in (1, 0.75, 0.5, 0.25):
            own, null = (
                module.eval()(x, torch.full([3], time), torch.tensor(y))[0] for y in (labels, [5] * 3)
            )
            x -= 0.25 * (null + 1.5 * (own - null))
    assert_close(generator.sample(3, dtype="float32"), decode(x.numpy() / 0.18215))
    (_, found), *_ = facegen.torch.Samples(generator, batch_size=3, count=3)
    assert np.array_equal(found, labels)
    if is_large:
        with pytest.raises(facegen.InputError, match="too large for one file"):
            generator.save(tmp_path / "saved.onnx")


def test_a_denoiser_that_mixes_its_images_is_refused():
    class Mixing(Flow):
        def forward(self, x, t, y):
            return super().forward(x, t, y)[0] + len(x)

    with pytest.raises(facegen.InputError, match="differs from PyTorch"):
        facegen.Generator.from_torch(Mixing(3), (3, 4, 4), class_count=5, preset="sit", devices="cpu")
