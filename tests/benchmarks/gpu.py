"""The paper's set-up at its real shapes, beside plain Best-of-8 on the same engine.

python -m tests.benchmarks.gpu RECORDING [--skip 66] [--limit 20] [--small]

The weights are random. Every pass, draw and score is computed, and then the recorded token or
score takes its place, so the search, the drafts and the work are those of a real run. A recording
has no forks, so a hard question keeps four branches unforked. `--small` checks this on a CPU.
"""

import argparse
import math
import tempfile
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForCausalLM, Qwen2Config

from langchain_throw.answers import same_answer
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import PAPER, SMOL
from langchain_throw.evaluation.recordings import Recording
from langchain_throw.evaluation.records import is_right
from langchain_throw.policies.local import LocalPolicy
from langchain_throw.policies.prompts import PromptEncoder
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.devices import choose_device, choose_dtype
from langchain_throw.runtime.model import TreeModel
from langchain_throw.scheduling.driver import run_searches
from langchain_throw.scheduling.jobs import Job
from langchain_throw.scorers.formats import QWEN
from langchain_throw.scorers.layout import Layout
from langchain_throw.scorers.prm import Prm
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.selection import HighestScore
from langchain_throw.search.strategies import BestFirst, Throw
from tests.benchmarks.ratios import speed_up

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

BASELINE = "Best-of-8"
THROW = Throw(PAPER.search.unforked(), HighestScore())
# Each side's strategy, and whether it drafts.
SIDES = {
    BASELINE: (SampleAndSelect(8, HighestScore(), early_stop=False), False),
    "THROW as printed": (replace(THROW, early_stop=False), False),
    "Best-of-8, bound, drafts": (SampleAndSelect(8, HighestScore()), True),
    "paper": (THROW, True),
    "paper, optimize=tokens": (BestFirst(PAPER.search, HighestScore()), True),
}


class Script:
    """One recorded sample: its token ids, and the score at the end of each step."""

    def __init__(self, sample, tokenizer):
        steps = tokenizer(sample.steps, add_special_tokens=False).input_ids
        self.ids = [token for step in steps for token in step] + [tokenizer.eos_token_id]
        self._ends, self._scores = list(accumulate(map(len, steps))), sample.scores
        self._ends[-1] += 1

    def score(self, start, end):
        first, last = (bisect_right(self._ends, position) for position in (start, end))
        return math.prod(self._scores[first:last])


class ScriptedPolicy(LocalPolicy):
    def _sample(self, draws, states):
        self.rounds += 1
        samples = super()._sample(draws, states)
        for branch, guess, _ in draws:
            ids = self.scripts[branch.path[0]].ids
            position = min(len(self._open[branch].continuation.ids) + len(guess), len(ids) - 1)
            samples[branch][guess] = samples[branch][guess]._replace(token=ids[position])
        return samples


class ScriptedPrm(Prm):
    def score(self, steps):
        scores, read = [], {branch: sum(s.tokens for s in branch.steps) for branch, _ in steps}
        for (branch, tokens), computed in zip(steps, super().score(steps), strict=True):
            start, read[branch] = read[branch], read[branch] + len(tokens)
            value = self.scripts[branch.path[0]].score(start, read[branch])
            scores.append(replace(computed, value=value))
        return scores


def random_model(auto_class, shape, device):
    config, dtype = Qwen2Config(**dict(zip(SHAPE, shape, strict=True))), choose_dtype(None, device)
    with device:
        return TreeModel(auto_class.from_config(config, dtype=torch.bfloat16), device, dtype)


def build(args, folder):
    device, tokenizer = choose_device(args.device), Checkpoint(args.tokenizer).tokenizer
    tokenizer.add_special_tokens({"additional_special_tokens": [QWEN.tag]})
    tokenizer.save_pretrained(folder)
    Qwen2Config().save_pretrained(folder)
    checkpoint = Checkpoint(folder)
    checkpoint.tokenizer = tokenizer
    policy_shape, prm_shape = (SMALL, SMALL) if args.small else (POLICY, PRM)
    model = random_model(AutoModelForCausalLM, policy_shape, device)
    size = prm_shape[1]
    head = [(torch.randn(outputs, size) / size**0.5, None) for outputs in (size, 2)]
    prm = ScriptedPrm(Layout(QWEN, checkpoint), random_model(AutoModel, prm_shape, device), head)
    return ScriptedPolicy(PromptEncoder(checkpoint), model), prm


def measure(pool, policy, prm, strategy, drafts):
    tokenizer, rows = policy.prompts.files.tokenizer, policy.cheap_rows
    policy.scripts = prm.scripts = [Script(sample, tokenizer) for sample in pool.samples]
    policy.rounds, policy.cheap_rows = 0, rows * drafts
    longest = max(len(script.ids) for script in policy.scripts)
    options = Options(preset="paper", seed=0, max_tokens=longest)
    question = Plan.of(options).question([("user", pool.problem.text)])
    *_, (_, result) = run_searches([Job(question, strategy, policy, prm)])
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


def compare(pools, policy, prm, sides):
    totals, times = defaultdict(Counter), defaultdict(list)
    for pool in pools:
        for name, side in sides.items():
            totals[name].update(row := measure(pool, policy, prm, *side))
            times[name].append(row["seconds"])
        print(f"Problem {pool.index}:", *(f"{each[-1]:.2f} s" for each in times.values()))
    print(f"Means over {len(pools)} problems, with random weights and recorded tokens and scores")
    for name, total in totals.items():
        means = ", ".join(f"{key} {value / len(pools):.4g}" for key, value in total.items())
        print(f"{name}: {speed_up(times[BASELINE], times[name])}; {means}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--skip", type=int, default=66)
    parser.add_argument("--limit", type=int, default=20)
    parser.add_argument("--tokenizer", default=SMOL.model)
    parser.add_argument("--device")
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args()
    pools = list(islice(Recording(args.recording, args.tokenizer).pools(8), args.skip + args.limit))
    with tempfile.TemporaryDirectory() as folder:
        policy, prm = build(args, folder)
        same_answer("1/2", r"\sqrt{1/4}")  # Starts the process that compares answers.
        first = measure(pools[0], policy, prm, *SIDES["paper"])["seconds"]
        again = measure(pools[0], policy, prm, *SIDES["paper"])["seconds"]
        print(f"The first question took {first:.2f} s, and {again:.2f} s when asked again")
        compare(pools[args.skip :], policy, prm, SIDES)


if __name__ == "__main__":
    main()
