"""Keep torch's CPU workers to one team."""

import ctypes
import os
import sys

import torch

_SOFT_PAUSE = 1
_pause = sys.platform == "linux" and getattr(
    ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None
)


def dismiss_workers() -> None:
    """End this thread's idle OpenMP workers. They start again when it next needs them.

    Each thread that uses torch gets its own team. With more workers than cores, even idle ones,
    GNU OpenMP puts the busy team to sleep between operations, which slows a pass by up to a half.
    """
    if _pause:
        _pause(_SOFT_PAUSE)


# A child would wait for ever for the workers of the thread that forked it.
if _pause:
    os.register_at_fork(before=dismiss_workers)
