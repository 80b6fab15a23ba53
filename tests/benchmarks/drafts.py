"""Tokens a pass for each branch, with and without the table of drafts, by replay.

python -m tests.benchmarks.drafts gsm8k.jsonl [--rows 6]
python -m tests.benchmarks.drafts --fit

`--fit` counts the shipped table again, from the recorded solutions to train problems.
"""

import argparse
import json
from pathlib import Path

from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import SMOL3
from langchain_throw.models.cache import ModelCache
from langchain_throw.policies.draft_tables import SHIPPED_TABLES, DraftTable
from langchain_throw.policies.drafts import DraftSource, NgramIndex, likeliest
from langchain_throw.policies.prompts import remote_prompts
from tests.benchmarks.accuracy import RECORDINGS, read_recording, recording_path

MIN_CHANCE = 0.2


def encoded(prompts, samples):
    return [prompts.token_ids("".join(sample["steps"])) for sample in samples]


def passes_of(prompt, solutions, rows, table):
    """How many passes these branches take side by side, summed over the branches."""
    ngrams, lengths, passes = NgramIndex(prompt, table), [1] * len(solutions), 0
    while running := [i for i, ids in enumerate(solutions) if lengths[i] < len(ids)]:
        sources = [DraftSource(ngrams, solutions[i][: lengths[i]], 99) for i in running]
        drafts = likeliest(sources, rows - len(running), MIN_CHANCE)
        for index, draft in zip(running, drafts, strict=True):
            ids, start = solutions[index], lengths[index]
            while lengths[index] < len(ids):
                ngrams.add(ids[: lengths[index]], ids[lengths[index]])
                lengths[index] += 1
                if tuple(ids[start : lengths[index]]) not in draft:
                    break
        passes += len(running)
    return passes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path, nargs="?")
    parser.add_argument("--name", help="Names the recording. By default, the file's stem.")
    parser.add_argument("--rows", type=int, default=6)
    parser.add_argument("--fit", action="store_true")
    flags, prompts = parser.parse_args(), remote_prompts(SMOL3.model, ModelCache())
    if flags.fit:
        recordings = map(read_recording, sorted(RECORDINGS.glob("*-train-default.jsonl.gz")))
        problems = [encoded(prompts, samples) for each in recordings for samples in each.values()]
        DraftTable.count(problems).save(SHIPPED_TABLES[SMOL3.drafts])
        print(f"Counted {sum(len(ids) for each in problems for ids in each):,} tokens")
        return
    recorded = read_recording(recording_path(flags.name or flags.problems.stem, "default"))
    rows = [*map(json.loads, flags.problems.read_text("utf-8").splitlines())]
    plan = Plan.of(Options())
    cases = [
        (prompts.encode(plan.question([("user", row["problem"])])), encoded(prompts, samples[:2]))
        for row in rows
        if (samples := recorded.get(row["id"]))
    ]
    tokens = sum(len(ids) - 1 for _, solutions in cases for ids in solutions)
    shipped = DraftTable.load(SMOL3.drafts, len(prompts.files.tokenizer))
    for label, table in (("Without the table", None), ("With it", shipped)):
        passes = sum(passes_of(*case, flags.rows, table) for case in cases)
        print(f"{label}: {tokens / passes:.2f} tokens a pass, on {len(cases)} problems")


if __name__ == "__main__":
    main()
