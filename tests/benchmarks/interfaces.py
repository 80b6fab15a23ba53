"""Whole questions: one by one through each interface, and then as a batch.

python -m tests.benchmarks.interfaces PROBLEMS [--limit 32] [--preset smol] [--dtype float32]

What LangChain and the events add is the time outside the search plus the CPU time of the calling
thread, which handles the events beside it. That counts some work twice, and so is an upper bound.
"""

import argparse
import asyncio
import io
import itertools
import resource
import sys
import time
from pathlib import Path

from langchain_throw import ThrowProgressHandler, ThrowReasoner, create_math_tool
from langchain_throw.evaluation.problems import read_problems


def timed(call, *arguments):
    started, cpu = time.perf_counter(), time.thread_time()
    result = call(*arguments)
    return result, time.perf_counter() - started, time.thread_time() - cpu


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def interfaces_of(reasoner):
    """By name, a call from a question to its metadata."""
    tool = create_math_tool(reasoner)

    def through_tool(text):
        call = {"type": "tool_call", "id": "1", "name": tool.name, "args": {"problem": text}}
        return tool.invoke(call).artifact

    return {
        "invoke": lambda text: reasoner.invoke(text).response_metadata["throw"],
        "ainvoke": lambda text: asyncio.run(reasoner.ainvoke(text)).response_metadata["throw"],
        "stream": lambda text: [*reasoner.stream(text)][-1].response_metadata["throw"],
        "tool": through_tool,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("--limit", type=int, default=32)
    parser.add_argument("--preset")
    parser.add_argument("--model")
    parser.add_argument("--dtype")
    args = parser.parse_args()
    texts = [problem.text for problem in read_problems(args.problems)[: args.limit]]
    models = {"model": args.model, "prm": "confidence"} if args.model else {}
    handler = ThrowProgressHandler(io.StringIO())
    reasoner = ThrowReasoner(
        preset=args.preset, seed=0, dtype=args.dtype, callbacks=[handler], **models
    )
    interfaces = interfaces_of(reasoner)
    _, loading, _ = timed(lambda: reasoner.invoke("One and one?", max_tokens=1))
    print(f"Loading: {loading:.1f} s")
    alone, one_by_one = [], 0
    for text, name in zip(texts, itertools.cycle(interfaces)):
        result, seconds, cpu = timed(interfaces[name], text)
        added = seconds - result["seconds"] + cpu
        print(
            f"{name}: {result['policy_tokens']} tokens in {seconds:.1f} s, of which LangChain and "
            f"events {1000 * added:.0f} ms ({added / result['seconds']:.2%})",
            flush=True,
        )
        alone.append(result["answer"])
        one_by_one += seconds
    print(f"One by one: {one_by_one:.0f} s, peak {peak_gigabytes():.1f} GB", flush=True)
    replies, batched, _ = timed(reasoner.batch, texts)
    results = [reply.response_metadata["throw"] for reply in replies]
    same = sum(result["answer"] == answer for result, answer in zip(results, alone, strict=True))
    print(
        f"batch: {sum(result['policy_tokens'] for result in results)} tokens in {batched:.0f} s, "
        f"{batched / one_by_one:.2f} of that time, peak {peak_gigabytes():.1f} GB, "
        f"{same} of {len(texts)} answers the same ({result['dtype']} on {result['device']})"
    )


if __name__ == "__main__":
    main()
