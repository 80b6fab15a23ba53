"""How a question's time grows with the work: more branches, harder problems and longer questions.

python -m tests.benchmarks.scaling PROBLEMS HARD_PROBLEMS [--limit 5] [--preset smol]
"""

import argparse
from pathlib import Path

from langchain_throw import ThrowReasoner
from langchain_throw.evaluation.problems import read_problems


def lengthened(text, others):
    background = " ".join(others)[: 9 * len(text)]
    return f"Ignore these earlier problems: {background}\n\nSolve only this one: {text}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("hard_problems", type=Path)
    parser.add_argument("--limit", type=int, default=5)
    parser.add_argument("--preset")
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
    reasoner = ThrowReasoner(preset=args.preset, seed=0)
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
