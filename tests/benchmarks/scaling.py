"""How `smol`'s time grows with the work: more branches, harder problems and longer questions.

python -m tests.benchmarks.scaling PROBLEMS HARD_PROBLEMS [--limit 3]
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from langchain_throw import ThrowReasoner
from langchain_throw.evaluation.problems import read_problems


def cold_start(text):
    """The command line, with the model on disk."""
    command = [Path(sys.executable).with_name("throw"), "solve", text, "--preset", "smol", "--json"]
    started = time.perf_counter()
    result = json.loads(subprocess.check_output([*command, "--seed", "0"]))
    seconds = time.perf_counter() - started
    print(f"throw solve: {seconds:.1f} s, of which {result['seconds']:.1f} s searching", flush=True)


def lengthened(text, others):
    background = " ".join(others)[: 9 * len(text)]
    return f"Ignore these earlier problems: {background}\n\nSolve only this one: {text}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("hard_problems", type=Path)
    parser.add_argument("--limit", type=int, default=3)
    args = parser.parse_args()
    texts, hard = ([p.text for p in read_problems(f)] for f in (args.problems, args.hard_problems))
    usual, others = texts[: args.limit], texts[args.limit :]
    cases = {
        "N=8": (usual, 8),
        "N=16": (usual, 16),
        "N=32": (usual, 32),
        "ten times as long": ([lengthened(text, others) for text in usual], 8),
        "hard problems": (hard[: args.limit], 8),
    }
    cold_start(usual[0])
    reasoner = ThrowReasoner(preset="smol", seed=0)
    reasoner.invoke("One and one?", max_tokens=1)
    for name, (questions, n) in cases.items():
        results = [reasoner.invoke(each, n=n).response_metadata["throw"] for each in questions]
        prompt, sampled, seconds = (
            sum(result[key] for result in results) / len(results)
            for key in ("prompt_tokens", "policy_tokens", "seconds")
        )
        print(
            f"{name}: {prompt:.0f} prompt and {sampled:.0f} sampled tokens in {seconds:.1f} s, "
            f"{1000 * seconds / (prompt + sampled):.1f} ms a token",
            flush=True,
        )


if __name__ == "__main__":
    main()
