"""Resident memory over thousands of questions, on a tiny model, in each number format.

python -m tests.benchmarks.memory
"""

import argparse
import random
import tempfile

import psutil

from langchain_throw import ThrowReasoner
from tests.checkpoints import save_tiny_checkpoint


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", nargs="+", default=["float32", "bfloat16", "float16", "int8"])
    parser.add_argument("--questions", type=int, default=5000)
    args = parser.parse_args()
    for dtype in args.dtype:
        with tempfile.TemporaryDirectory() as folder:
            fields = {"model": save_tiny_checkpoint(folder), "n": 2, "max_tokens": 4}
            with ThrowReasoner(**fields, dtype=dtype, system_prompt="") as reasoner:
                print(dtype, *megabytes(reasoner, args.questions), "MB, after each fifth")


def megabytes(reasoner, questions):
    """Batches and questions vary in size, since it is new shapes that fill a kernel cache."""
    draw = random.Random(0)
    for _ in range(5):
        left = questions // 5
        while count := min(left, draw.randint(1, 50)):
            reasoner.batch(["?" * draw.randint(1, 80) for _ in range(count)])
            left -= count
        yield psutil.Process().memory_info().rss // 10**6


if __name__ == "__main__":
    main()
