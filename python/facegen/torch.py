"""Generated images as a PyTorch data set."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from . import _arguments
from ._library import PIXEL_TYPES, Error, InputError
from .generator import Generator


class Samples(IterableDataset):
    """Batches of (images, labels) from a seeded sequence, in which each of `count` images comes exactly once.

    Images are N x C x H x W tensors on `device`, with the channels last in memory: the model's own values as
    float32, or uint8. Labels are int64: those of `Generator.labels`, or 0 if the model has none.

    Distributed ranks share each step's images, and all get the same number of batches unless there are fewer
    images than that takes. A DataLoader, with batch_size=None, shares a rank's batches among its workers.
    """

    def __init__(
        self,
        generator: Generator,
        batch_size: int,
        count: int,
        *,
        seed: int = 0,
        first: int = 0,
        device: Any = "cpu",
        dtype: Any = "float32",
        inputs: Mapping[str, Any] | None = None,
        distribution: str | None = None,
        truncate: float = 1,
    ) -> None:
        if _arguments.whole(batch_size, 2**31, "batch_size") == 0:
            raise InputError("batch_size: found 0 (expected 1 or more)")
        self.generator, self.batch_size, self.device = generator, batch_size, torch.device(device)
        self.count, self.first = _arguments.whole(count, 2**63, "count"), first
        self.dtype = _arguments.dtype_name(dtype)
        _arguments.choice(self.dtype, PIXEL_TYPES, "dtype")
        self._options: dict[str, Any] = {
            "seed": seed,
            "inputs": inputs,
            "distribution": distribution,
            "truncate": truncate,
        }
        self._epoch, self._rank, self._rank_count = 0, 0, 1

    def set_epoch(self, epoch: int) -> None:
        """Epoch e has the `count` images that follow those of epoch e - 1. Without it, all have the same."""
        self._epoch = epoch

    def _find_rank(self) -> None:
        if distributed.is_available() and distributed.is_initialized():
            self._rank, self._rank_count = distributed.get_rank(), distributed.get_world_size()

    def __getstate__(self) -> dict[str, Any]:
        self._find_rank()  # a spawned worker has no process group to ask
        return self.__dict__

    def _step_count(self) -> int:
        self._find_rank()
        return -(-self.count // (self.batch_size * self._rank_count))

    def _step_start(self, step: int) -> int:
        """A last step with fewer images than ranks takes some from the one before, if that can spare them."""
        size = self.batch_size * self._rank_count
        start = min(step * size, self.count)
        if 0 < start < self.count and self.batch_size > 1:
            return min(start, self.count - self._rank_count)
        return start

    def _batch(self, step: int) -> range:
        start, end = self._step_start(step), self._step_start(step + 1)
        bounds = [start + (end - start) * rank // self._rank_count for rank in (self._rank, self._rank + 1)]
        return range(*bounds)

    def __len__(self) -> int:
        """This rank's batches."""
        steps = self._step_count()
        return steps - 1 if steps and not self._batch(steps - 1) else steps

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        worker = get_worker_info()
        may_use_gpu = self.generator.devices != "cpu"
        if worker and may_use_gpu and torch.cuda._is_in_bad_fork() and torch.cuda.device_count() > 0:
            raise Error(
                "a forked worker cannot use CUDA: use num_workers=0, which is fastest on a GPU, or "
                "multiprocessing_context='spawn', or Generator(devices='cpu')"
            )
        for step in range(worker.id if worker else 0, len(self), worker.num_workers if worker else 1):
            batch = self._batch(step)
            first = self.first + self._epoch * self.count + batch.start
            shape = (len(batch), *self.generator.image_shape)
            images = torch.empty(shape, dtype=getattr(torch, self.dtype), device=self.device)
            self.generator.sample(len(batch), first=first, out=images, **self._options)
            labels = torch.zeros(len(batch), dtype=torch.int64)
            if self.generator.class_count:
                labels = torch.from_numpy(self.generator.labels(len(batch), self._options["seed"], first))
            yield images.permute(0, 3, 1, 2), labels.to(self.device)
