"""One form of one network in PyTorch, in a process of its own, so that many can compile at once."""

import fcntl
import os
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from peers import evaluations, generators
from peers.merged import MERGES, merge_upsampling
from peers.timing import TOLERANCES, sustained_rate

CHECKED = 2
COMPILE_THREADS = 4
COMPILE_NICENESS = 10  # the eager forms tune meanwhile, and the others wait for their lock


@dataclass(frozen=True)
class Form:
    dtype: str
    compiled: bool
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
    start_process()
    path.parent.mkdir(exist_ok=True)
    if name in evaluations.SAMPLE_SHAPES:
        evaluations.export(evaluations.build(name, device), evaluations.inputs_for(name, 1, device), path)
    else:
        generators.export(generators.build(name, device).cpu(), path)


def network_and_inputs(name: str, batch: int, device: str) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    if name in evaluations.SAMPLE_SHAPES:
        return evaluations.build(name, device), list(evaluations.inputs_for(name, batch, device).values())
    net = generators.build(name, device)
    return net, generators.inputs_for(net, batch, device)


def serve(name: str, form: Form, batch: int, device: str, lock_path: Path, parent: Connection) -> None:
    """Sends the largest difference from the float32 network once it is ready. Then it is sent a number of
    seconds, and answers with its images a second."""
    start_process()
    net, inputs = network_and_inputs(name, batch, device)
    dtype = getattr(torch, form.dtype)
    expected = net(*(values[:CHECKED] for values in inputs))
    if form.merge:
        merge_upsampling(net, MERGES[form.merge])
    # Without tensor cores, cuDNN has its Winograd and FFT algorithms for the default layout.
    channels_last = form.compiled or form.dtype == "float16"
    net.to(dtype=dtype, memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    # A label or a time has at most two axes, and keeps its type.
    inputs = [values.to(dtype) if i == 0 or values.dim() > 2 else values for i, values in enumerate(inputs)]
    net(*(values[:CHECKED] for values in inputs))  # loads the libraries, which needs no lock
    torch.backends.cudnn.benchmark = True

    # The first run chooses kernels by timing them, so only one process at a time makes it.
    with lock_path.open("w") as lock:

        def compile_then_lock(graph: Any, examples: Any) -> Any:
            compiled = torch._inductor.compile(graph, examples)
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
