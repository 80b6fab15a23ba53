"""Whole questions with the smol preset: peak memory, and time through each interface in turn.

python -m tests.benchmarks.solving PROBLEMS [--limit 9] [--dtype bfloat16]
"""

import argparse
import asyncio
import itertools
import resource
import sys
import time
from pathlib import Path

from langchain_throw import ThrowReasoner
from langchain_throw.answers import same_answer
from langchain_throw.evaluation.problems import read_problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("--limit", type=int, default=9)
    parser.add_argument("--dtype")
    args = parser.parse_args()
    reasoner = ThrowReasoner(preset="smol", seed=0, dtype=args.dtype)
    interfaces = {
        "invoke": reasoner.invoke,
        "ainvoke": lambda text: asyncio.run(reasoner.ainvoke(text)),
        "batch": lambda text: reasoner.batch([text])[0],
    }
    problems = read_problems(args.problems)[: args.limit]
    for problem, name in zip(problems, itertools.cycle(interfaces)):
        started = time.perf_counter()
        result = interfaces[name](problem.text).response_metadata["throw"]
        outside = time.perf_counter() - started - result["seconds"]
        verdict = "right" if same_answer(result["answer"] or "", problem.answer) else "wrong"
        print(
            f"{name}: {result['difficulty']}, {verdict}, {result['policy_tokens']} tokens in "
            f"{result['seconds']:.1f} s, and {outside:.3f} s outside the search",
            flush=True,
        )
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"Peak resident memory in {result['dtype']} on {result['device']}: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
