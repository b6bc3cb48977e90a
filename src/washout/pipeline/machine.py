"""The cores, memory and GPUs that this process may use, found without importing torch."""

import importlib.metadata
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    """Physical cores, within the affinity mask, a container's quota and OMP_NUM_THREADS."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    if len(quota := _numbers("cpu.max")) == 2:
        limits.append(quota[0] // quota[1])
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        limits.append(int(threads))
    return max(1, min(limits))


def free_bytes() -> int:
    return int(min([psutil.virtual_memory().available, *_numbers("memory.max")]))


@cache
def gpus() -> tuple[str, ...]:
    """Their names in CUDA_VISIBLE_DEVICES."""
    if not shutil.which("nvidia-smi") or importlib.metadata.version("torch").endswith("+cpu"):
        return ()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return tuple(name for name in visible.split(",") if name not in ("", "-1"))
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    found = subprocess.run(query, capture_output=True, text=True)
    return () if found.returncode else tuple(found.stdout.split())


def _numbers(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split() if word.isdigit()]
    except OSError:
        return []
