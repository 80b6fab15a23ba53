"""Ask the helper process whether two expressions are equal."""

import atexit
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import lru_cache

from langchain_throw.answers.helper import TIME_LIMIT_SECONDS
from langchain_throw.errors import ThrowError

_SERVE = "from langchain_throw.answers.helper import serve; serve()"


class _HelperDiedError(Exception):
    """Raised, and not returned, so that it is not cached as a verdict."""


def same_expression(first: str, second: str) -> bool:
    """A pair that cannot be shown equal within the helper's limits counts as different."""
    for _ in range(2):
        with suppress(_HelperDiedError):
            return _cached_verdict(first, second)
    return False


class _Helper:
    """math-verify's time limit works in a main thread only, and cannot stop a big-number product.

    A process can be bounded from any thread. It is started with `subprocess`, as
    `multiprocessing` would run an unguarded `__main__` again.
    """

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def compare(self, first: str, second: str) -> bool:
        with self._lock:
            verdict = ""
            try:
                process = self._process
                if process is None or process.poll() is not None:
                    process = self._start()
                asked = time.monotonic()
                with suppress(BrokenPipeError):
                    print(json.dumps([first, second]), file=process.stdin, flush=True)
                verdict = _read_line(process)
                if not verdict and time.monotonic() - asked < TIME_LIMIT_SECONDS:
                    raise _HelperDiedError
            finally:
                # After an interruption, a late verdict would be taken for the next pair's.
                if not verdict:
                    self.stop()
            return verdict == "true\n"

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(BrokenPipeError):
                process.communicate()

    def _start(self) -> subprocess.Popen[str]:
        self.stop()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "0"},
        )
        if _read_line(self._process) != "ready\n":
            raise ThrowError(
                "The process that compares answers did not start. "
                f"Check that `{sys.executable} -c 'import math_verify'` works."
            )
        return self._process


def _read_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return str(process.stdout.readline())


_helper = _Helper()
_cached_verdict = lru_cache(maxsize=4096)(_helper.compare)
atexit.register(_helper.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_helper.forget)
