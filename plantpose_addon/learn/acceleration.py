"""What makes a training step faster: mixed precision, CUDA graphs and the allocator's settings."""

import ctypes
import platform
import warnings

import torch
from torch import nn

# The options of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 2**30


def keep_freed_memory() -> None:
    """Stop glibc from handing large tensors back to the kernel, which costs 1/8 of a CPU step."""
    library, _ = platform.libc_ver()
    if library == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, _KEPT_BYTES)


def autocast(device: torch.device) -> torch.autocast:
    """A context in which networks run in bfloat16, where the device has it."""
    return torch.autocast(
        device.type, dtype=torch.bfloat16, enabled=_has_bfloat16(device), cache_enabled=False
    )


def as_cuda_graph(network: nn.Module, *, batch_size: int, side: int) -> nn.Module:
    """The network as a CUDA graph. Launching its small kernels takes longer than running them."""
    torch.backends.cudnn.benchmark = True
    # Graphs are recorded on a stream of their own, which torch takes for a mistake.
    warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")
    saved_buffers = [buffer.clone() for buffer in network.train().buffers()]
    example = torch.rand(batch_size, 3, side, side, device=saved_buffers[0].device)
    with autocast(example.device):
        graphed = torch.cuda.make_graphed_callables(
            torch.nn.Sequential(network), (example,), allow_unused_input=True
        )
    # The trial runs have moved the batch norms' statistics.
    for buffer, saved in zip(network.buffers(), saved_buffers, strict=True):
        buffer.copy_(saved)
    return graphed


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 does not count, because it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
