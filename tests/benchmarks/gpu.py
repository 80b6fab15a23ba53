"""A preset at its real shapes with random weights, beside plain sampling on the same engine.

    python -m tests.benchmarks.gpu paper qwen.jsonl --skip 66 --limit 20
    python -m tests.benchmarks.gpu smol3 gsm8k.jsonl --limit 40

A recording has no forks, so under `paper` a hard question keeps four branches unforked. `smol3`
follows our recording of the problem file, as in `accuracy`. `--small` checks either on a CPU.
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import torch
from transformers import AutoModel, AutoModelForCausalLM, Qwen2Config

from langchain_throw.answers import same_answer
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import PAPER, SMOL, SMOL3
from langchain_throw.evaluation.recordings import Recording
from langchain_throw.evaluation.records import is_right
from langchain_throw.policies.draft_tables import DraftTable
from langchain_throw.policies.local import CUDA_FREE_BRANCHES
from langchain_throw.policies.prompts import PromptEncoder
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.devices import choose_device
from langchain_throw.scheduling.driver import run_searches
from langchain_throw.scheduling.jobs import Job
from langchain_throw.scorers.formats import QWEN
from langchain_throw.scorers.layout import Layout
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.selection import HighestScore, Vote
from langchain_throw.search.strategies import BestFirst, Throw
from tests.benchmarks.accuracy import pool_of, read_recording, recording_path
from tests.benchmarks.ratios import speed_up
from tests.benchmarks.scripted import (
    Script,
    ScriptedConfidence,
    ScriptedPolicy,
    ScriptedPrm,
    random_model,
)

SHAPE = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
POLICY = (151936, 1536, 8960, 28, 12, 2)
PRM = (152064, 3584, 18944, 28, 28, 4)
SMALL = (49216, 32, 64, 2, 4, 2)


class Side(NamedTuple):
    strategy: object
    drafts: bool = False
    free_branches: int = 0


class Setup(NamedTuple):
    pools: list
    policy: ScriptedPolicy
    scorer: object
    sides: dict
    """By name. The first is the baseline."""


def paper(args, device, folder):
    name = args.tokenizer or SMOL.model
    pools = [*islice(Recording(args.file, name).pools(8), args.skip + args.limit)]
    tokenizer = Checkpoint(name).tokenizer
    tokenizer.add_special_tokens({"additional_special_tokens": [QWEN.tag]})
    tokenizer.save_pretrained(folder)
    Qwen2Config().save_pretrained(folder)
    checkpoint = Checkpoint(folder)
    checkpoint.tokenizer = tokenizer
    policy_config, prm_config = (
        Qwen2Config(**dict(zip(SHAPE, SMALL if args.small else shape, strict=True)))
        for shape in (POLICY, PRM)
    )
    model = random_model(AutoModelForCausalLM, policy_config, device)
    size = prm_config.hidden_size
    head = [(torch.randn(outputs, size) / size**0.5, None) for outputs in (size, 2)]
    prm = ScriptedPrm(Layout(QWEN, checkpoint), random_model(AutoModel, prm_config, device), head)
    throw = Throw(PAPER.search.unforked(), HighestScore())
    sides = {
        "Best-of-8": Side(SampleAndSelect(8, HighestScore(), early_stop=False)),
        "THROW as printed": Side(replace(throw, early_stop=False)),
        "Best-of-8, bound, drafts": Side(SampleAndSelect(8, HighestScore()), drafts=True),
        "paper, optimize=tokens": Side(BestFirst(PAPER.search, HighestScore()), drafts=True),
        "paper": Side(throw, drafts=True),
    }
    return Setup(pools, ScriptedPolicy(PromptEncoder(checkpoint), model), prm, sides)


def smol3(args, device, folder):
    recorded = read_recording(recording_path(args.file.stem, "default"))
    rows = map(json.loads, args.file.read_text("utf-8").splitlines()[: args.skip + args.limit])
    # Repeating a short pool flatters the vote, which would wait for the longest of eight.
    pools = [pool_of(row, islice(cycle(recorded[row["id"]]), 8)) for row in rows]
    checkpoint = Checkpoint(args.tokenizer or SMOL3.model)
    config = checkpoint.config
    if args.small:
        config.update(dict(zip(SHAPE[1:], SMALL[1:], strict=True)))
    model = random_model(AutoModelForCausalLM, config, device)
    table = DraftTable.load(SMOL3.drafts, config.vocab_size)
    default = Plan.of(Options()).strategy()
    vote = SampleAndSelect(8, Vote(False), early_stop=False)
    sides = {
        "A vote of 8": Side(vote),
        "A vote of 8, drafts": Side(vote, drafts=True),
        "One sample": Side(replace(vote, n=1)),
        "smol3, none ahead": Side(default, drafts=True),
        "smol3": Side(default, drafts=True, free_branches=CUDA_FREE_BRANCHES),
    }
    policy = ScriptedPolicy(PromptEncoder(checkpoint), model, table)
    return Setup(pools, policy, ScriptedConfidence(), sides)


def measure(preset, setup, pool, side):
    policy, scorer, (strategy, drafts, free) = setup.policy, setup.scorer, setup.sides[side]
    tokenizer, rows = policy.prompts.files.tokenizer, policy.cheap_rows
    policy.scripts = scorer.scripts = [Script(sample, tokenizer) for sample in pool.samples]
    policy.rounds, policy.cheap_rows = 0, rows * drafts
    longest = max(len(script.ids) for script in policy.scripts)
    # The recorded text already holds what the calculator wrote.
    options = Options(preset=preset, seed=0, max_tokens=longest, calculator=False)
    question = Plan.of(options).question([("user", pool.problem.text)])
    *_, (_, result) = run_searches([Job(question, strategy, policy, scorer, free_branches=free)])
    policy.cheap_rows, usage = rows, result.usage
    return {
        "seconds": result.seconds,
        "policy s": usage.policy_seconds,
        "PRM s": usage.prm_seconds,
        "rounds": policy.rounds,
        "PRM calls": usage.prm_calls,
        "tokens": usage.policy_tokens,
        "right": is_right(result.answer, pool.problem),
    }


def compare(preset, setup, pools):
    totals, times = defaultdict(Counter), defaultdict(list)
    for number, pool in enumerate(pools, start=1):
        for side in setup.sides:
            totals[side].update(row := measure(preset, setup, pool, side))
            times[side].append(row["seconds"])
        print(f"Problem {number}:", *(f"{each[-1]:.2f} s" for each in times.values()))
    print(f"Means over {len(pools)} problems, with random weights and recorded tokens and scores")
    baseline, *_ = times.values()
    for side, total in totals.items():
        means = ", ".join(f"{key} {value / len(pools):.4g}" for key, value in total.items())
        print(f"{side}: {speed_up(baseline, times[side])}; {means}")


def main():
    presets = {"paper": paper, "smol3": smol3}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=presets)
    parser.add_argument("file", type=Path)
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--limit", type=int, default=20)
    parser.add_argument("--tokenizer")
    parser.add_argument("--device")
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        setup = presets[args.preset](args, choose_device(args.device), folder)
        same_answer("1/2", r"\sqrt{1/4}")  # Starts the process that compares answers.
        first, again = (
            measure(args.preset, setup, setup.pools[0], args.preset)["seconds"] for _ in range(2)
        )
        print(f"The first question took {first:.2f} s, and {again:.2f} s when asked again")
        compare(args.preset, setup, setup.pools[args.skip :])
    if torch.cuda.is_available():
        print(f"Peak GPU memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
