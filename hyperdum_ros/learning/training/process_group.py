"""The processes that train together under `torchrun`. Without it, a process is a group of one."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, distributed, nn
from tqdm import tqdm


@contextmanager
def joined() -> Iterator[torch.device]:
    """Join the process group, if there is one, and yield this process's device."""
    has_cuda = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if has_cuda else torch.device("cpu")
    if not distributed.is_torchelastic_launched():
        yield device
        return
    if has_cuda:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if has_cuda else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def launched_size() -> int:
    """Return the number of processes that `torchrun` has started, also before they have joined."""
    return int(os.environ.get("WORLD_SIZE", 1)) if distributed.is_torchelastic_launched() else 1


def is_leader() -> bool:
    """Tell whether this is rank 0, which alone writes files and shows progress."""
    return rank() == 0


def frame_progress[Item](frames: Iterable[Item], title: str) -> Iterable[Item]:
    """Wrap the frames in a progress bar that only the leader shows."""
    return tqdm(frames, title, unit="frame", mininterval=2, disable=not is_leader())


def barrier() -> None:
    """Wait for the other processes."""
    if size() > 1:
        distributed.barrier()


def all_equal(value: int, device: torch.device) -> bool:
    """Tell whether every process has the same value."""
    extremes = torch.tensor([value, -value], device=device)
    if size() > 1:
        distributed.all_reduce(extremes, distributed.ReduceOp.MAX)
    largest, minus_smallest = extremes.tolist()
    return largest == -minus_smallest


def average(tensors: Sequence[Tensor]) -> None:
    """Average the tensors over the processes, in place and in one all-reduce."""
    if size() == 1:
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    distributed.all_reduce(flat)
    totals = flat.split([tensor.numel() for tensor in tensors])
    for tensor, total in zip(tensors, totals, strict=True):
        tensor.copy_(total.view(tensor.shape) / size())


def average_batch_norms(model: nn.Module) -> None:
    """Average the batch norms' running statistics, which in each process have seen only its own batches."""
    statistics = [buffer for name, buffer in model.named_buffers() if "running_" in name]
    if statistics:
        average(statistics)
