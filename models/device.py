"""Where a model runs, and in what arithmetic."""

import os

import torch

from wardwatch.models.errors import UserError


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UserError(f"device {name!r} is not auto, cpu, cuda or cuda:N") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise UserError("the device is set to cuda, but torch sees no GPU")
    return device


def has_fast_bf16(device: torch.device) -> bool:
    """Without hardware support bf16 is emulated, and slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def has_fast_int8(device: torch.device) -> bool:
    return device.type == "cpu" and torch.cpu._is_vnni_supported()


def leave_a_core() -> None:
    """Torch's threads wait for each other, so one that shares its core with other work slows them all."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() - 1))
