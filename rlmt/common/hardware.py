"""The device and precision that this process computes with."""

import ctypes
import platform

import torch

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = 1, -1, -3, -4
_NEVER, _USUAL_MMAP_MAX = -1, 65536
# Smaller blocks leave fewer holes in the heap, and cost more system calls.
_LARGE_BLOCK = 1 << 17


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Returns the type of matrix products. It is never fp16, in which the T5 family overflows."""
    if precision == "auto":
        if device.type == "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
        return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
    return {"bf16": torch.bfloat16, "fp32": torch.float32}[precision]


def uses_onednn(dtype: torch.dtype, device: torch.device) -> bool:
    """Says whether to call oneDNN directly. In fp32 torch would call MKL, at half the speed on AMD's CPUs."""
    is_native = dtype in (torch.float32, compute_dtype("auto", device))
    return device.type == "cpu" and is_native and bool(torch.cpu.get_capabilities().get("avx2"))


def has_int8(device: torch.device) -> bool:
    """Says whether 8-bit products are safe here. Without VNNI, a CPU's can overflow."""
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))


def return_freed_memory() -> None:
    """Gives freed memory back to the system, after work that does not recur, such as loading."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def unmap_freed_memory() -> None:
    """Has glibc give each large block back when it is freed, where memory is shorter than time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)


def reuse_freed_memory() -> None:
    """Has glibc keep freed tensors' memory, since faulting it in again costs more than filling it."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)
        # Small freed blocks that are set aside keep the large ones around them from merging.
        libc.mallopt(_M_MXFAST, 0)
