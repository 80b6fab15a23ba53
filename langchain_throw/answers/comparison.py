"""Tell whether two answers are the same: at once if they are plain, else in a helper process."""

from __future__ import annotations

import atexit
import json
import os
import re
import subprocess
import sys
import threading
from fractions import Fraction
from functools import lru_cache

from langchain_throw.answers.notation import (
    MAX_ANSWER_LENGTH,
    plain_number,
    tidy,
    time_of_day,
    without_units,
)
from langchain_throw.errors import ThrowError

_LONG_DECIMAL = re.compile(r"\.\d{6}")
_WORDS = re.compile(r"[^\W\d_]{3,}(?: [^\W\d_]+)*")


def same_answer(first: str, second: str) -> bool:
    """Whether two answers have the same value. Symmetric, thread-safe and bounded.

    Answers that cannot be shown equal within a few seconds count as different.
    """
    if max(len(first), len(second)) > MAX_ANSWER_LENGTH:
        return first.strip() == second.strip() != ""
    a, b = sorted(without_units(tidy(answer)) for answer in (first, second))
    if not a or a == b:
        return bool(a)
    x, y = plain_number(a), plain_number(b)
    # A long decimal may be a rounded fraction.
    may_be_rounded = bool(_LONG_DECIMAL.search(a)) != bool(_LONG_DECIMAL.search(b))
    if x is not None and y is not None and (x == y or not may_be_rounded):
        return x == y
    # As LaTeX, a time would be a ratio and a word a product of letters.
    start, end = time_of_day(a), time_of_day(b)
    if start and end:
        hours = 24 if start[2] == end[2] else 12
        return (start[0] - end[0]) % hours == 0 and start[1] == end[1]
    if start or end:
        return False
    if _WORDS.fullmatch(a) and _WORDS.fullmatch(b):
        return a.casefold() == b.casefold()
    return _same_expression(_as_latex(a, x), _as_latex(b, y))


def _as_latex(text: str, value: Fraction | None) -> str:
    """math-verify reads neither 1e5 nor 2 million, and must see a decimal to allow for rounding."""
    return text if value is None or re.fullmatch(r"-?\d*\.\d+", text) else str(value)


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
                print(json.dumps([first, second]), file=process.stdin, flush=True)
                verdict = _read_line(process)
            finally:
                # After an interruption, a late verdict would be taken for the next pair's.
                if not verdict:
                    self.stop()
            return verdict == "true\n"

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def _start(self) -> subprocess.Popen[str]:
        self.stop()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "langchain_throw.answers.helper"],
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
_same_expression = lru_cache(maxsize=4096)(_helper.compare)
atexit.register(_helper.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_helper.forget)
