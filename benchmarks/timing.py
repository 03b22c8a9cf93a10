"""Timing that treats all contenders alike."""

import platform
import re
import time
from collections.abc import Callable
from pathlib import Path

import torch


def hardware(device: torch.device) -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else named[1] if named else platform.processor()
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    """The least of `repeats` runs. Call `work` once beforehand to warm it up."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)
