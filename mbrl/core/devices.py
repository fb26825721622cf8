"""The one check of a torch device."""

import torch

from mbrl.core.errors import InputError


def check_device(device: str, dtype: torch.dtype = torch.float64) -> str:
    """The device's full name. One that is absent, or can't compute in `dtype`, is refused."""
    try:
        probe = torch.zeros(1, dtype=dtype, device=device)
        probe.cpu()
    # torch asserts where it lacks CUDA, and raises a TypeError for float64 on Apple's "mps".
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(
            f"The device {device!r} can't be used for {dtype}: {reason} Use device='cpu'."
        ) from error
    return str(probe.device)


def device_or_cpu(device: str) -> str:
    """For loading: the saved device where this machine has it, and otherwise the CPU."""
    try:
        return check_device(device)
    except InputError:
        return "cpu"
