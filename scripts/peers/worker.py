"""One form of one network in PyTorch, in a process of its own, so that many can compile at once."""

import copy
import fcntl
import os
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from peers import evaluations, generators
from peers.merged import MERGES, merge_upsampling
from peers.timing import TOLERANCES, sustained_rate

CHECKED = 2
COMPILE_THREADS = 4
MEMORY_SHARE = 0.4  # of the GPU, for one process: cuDNN's autotuning takes all that it can get
COMPILE_NICENESS = 10  # the eager forms tune meanwhile, and the others wait for their lock


@dataclass(frozen=True)
class Form:
    dtype: str
    compiled: bool
    channels_last: bool = True
    merge: str = ""  # a key of MERGES, or empty for the network as written

    def __str__(self) -> str:
        return ("`torch.compile`" if self.compiled else "eager") + (f", {self.merge}" if self.merge else "")


def start_process() -> None:
    os.setpgid(0, 0)  # so that its compilers can be ended with it
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(COMPILE_THREADS))
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def export_network(name: str, device: str, path: Path) -> None:
    """Beside the ONNX file go one image's inputs, its values in float64, and the number of weights."""
    start_process()
    path.parent.mkdir(exist_ok=True)
    net, inputs = network_and_inputs(name, 1, device)
    truth = copy.deepcopy(net).double()(*evaluations.converted(inputs, torch.float64))
    np.save(path.with_name("truth.npy"), truth.permute(0, 2, 3, 1).cpu().numpy())
    for index, values in enumerate(inputs):
        np.save(path.with_name(f"input-{index}.npy"), values.cpu().numpy())
    path.with_name("weights.txt").write_text(str(sum(weights.numel() for weights in net.parameters())))
    net.cpu()
    torch.cuda.empty_cache()
    torch.set_num_threads(COMPILE_THREADS)
    if name in evaluations.SAMPLE_SHAPES:
        evaluations.export(net, evaluations.inputs_for(name, 1), path)
    else:
        generators.export(net, path)


def network_and_inputs(name: str, batch: int, device: str) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    if name in evaluations.SAMPLE_SHAPES:
        return evaluations.build(name, device), list(evaluations.inputs_for(name, batch, device).values())
    net = generators.build(name, device)
    return net, generators.inputs_for(net, batch, device)


def serve(name: str, form: Form, batch: int, device: str, lock_path: Path, parent: Connection) -> None:
    """Sends the largest difference from the float32 network once it is ready. Then it is sent a number of
    seconds, and answers with its images a second."""
    start_process()
    if device != "cpu":
        torch.cuda.set_device(device)
        torch.cuda.set_per_process_memory_fraction(MEMORY_SHARE)
    net, inputs = network_and_inputs(name, batch, device)
    dtype = getattr(torch, form.dtype)
    expected = net(*(values[:CHECKED] for values in inputs))
    if form.merge:
        merge_upsampling(net, MERGES[form.merge])
    net.to(dtype=dtype, memory_format=torch.channels_last if form.channels_last else torch.contiguous_format)
    inputs = evaluations.converted(inputs, dtype)
    net(*(values[:CHECKED] for values in inputs))  # loads the libraries, which needs no lock
    torch.cuda.empty_cache()
    torch.backends.cudnn.benchmark = True

    # The first run chooses kernels by timing them, so only one process at a time makes it.
    with lock_path.open("w") as lock:

        def compile_then_lock(graph: Any, examples: Any) -> Any:
            compiled = torch._inductor.compile(graph, examples, {"layout_optimization": form.channels_last})
            fcntl.flock(lock, fcntl.LOCK_EX)
            return compiled

        if form.compiled:
            os.nice(COMPILE_NICENESS)
            net = torch.compile(net, backend=compile_then_lock, dynamic=False)
        else:
            fcntl.flock(lock, fcntl.LOCK_EX)
        error = float((net(*inputs)[:CHECKED] - expected).abs().max())
        torch.cuda.empty_cache()
        fcntl.flock(lock, fcntl.LOCK_UN)
    if not error < TOLERANCES[form.dtype] * max(float(expected.abs().max()), 1):
        raise ArithmeticError(f"{name} in {form.dtype}, {form}, is wrong by {error:.1e}")
    parent.send(error)
    seconds = parent.recv()
    rate = batch * sustained_rate(lambda: net(*inputs), lambda images: images[0, 0, 0, 0].item(), seconds)
    torch.cuda.empty_cache()
    parent.send(rate)
    parent.poll(None)  # ending a process is work for the GPU, which the next form is using by now
