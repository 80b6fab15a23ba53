"""THROW's two scoring rounds on recorded branches: with the PRM's KV cache, and from scratch.

python -m tests.benchmarks.prm_scoring RECORDING [--limit 8] [--backbone NAME]

The PRM is a pretrained backbone in Qwen's layout, under a random head. The recorded scores decide
which branches reach Stage II. Both sides use the same kernels, and neither pads.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

from langchain_throw.config.presets import PAPER, SMOL
from langchain_throw.evaluation.recordings import Recording
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.devices import choose_device, choose_dtype
from langchain_throw.scorers.prm import Prm
from langchain_throw.search.branches import Branch, Step
from langchain_throw.search.protocols import Token
from langchain_throw.search.selection import HighestScore
from langchain_throw.search.strategies import Throw
from tests.checkpoints import SMALL_MODEL
from tests.prm_checkpoints import SmallPrm
from tests.scripted import QUESTION


def rounds_of(pool):
    """For each branch, the steps that are new in each of the two rounds."""
    result = replay_pool(pool, Throw(PAPER.search, HighestScore(), early_stop=False))
    for branch in result.branches:
        ends = accumulate(step.tokens for step in branch.steps)
        cut = sum(end <= PAPER.search.stage1_tokens for end in ends)
        texts = [step.text for step in branch.steps]
        yield texts[:cut], texts[cut:]


def score(prm, solutions):
    steps = [(branch, [Token(text)]) for branch, texts in solutions.items() for text in texts]
    scores = prm.score(steps)
    for (branch, [token]), each in zip(steps, scores, strict=True):
        branch.add_step(Step(token.text, each.value, 1, each.is_unread))
    return sum(each.tokens_read for each in scores)


def cached(prm, question, rounds):
    branches = [Branch((index,)) for index in range(len(rounds))]
    prm.start(question, branches)
    read = sum(
        score(prm, dict(zip(branches, new, strict=True))) for new in zip(*rounds, strict=True)
    )
    for branch in branches:
        prm.release(branch)
    return read


def from_scratch(prm, question, rounds):
    read = 0
    for texts in ([a for a, _ in rounds if a], [a + b for a, b in rounds if b]):
        solutions = {Branch((index,)): each for index, each in enumerate(texts)}
        for branch in solutions:
            prm.start(question, [branch])
        read += score(prm, solutions)
        for branch in solutions:
            prm.release(branch)
    return read


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--limit", type=int, default=8)
    parser.add_argument("--backbone", default=SMALL_MODEL)
    parser.add_argument("--device")
    args = parser.parse_args()
    device = choose_device(args.device)
    with tempfile.TemporaryDirectory() as folder:
        SmallPrm(folder, "qwen", args.backbone)
        prm = Prm.load(Checkpoint(folder), device, choose_dtype(None, device))
    cached(prm, QUESTION, [(["Warm"], ["up"])])
    seconds, tokens = {cached: 0, from_scratch: 0}, {cached: 0, from_scratch: 0}
    for pool in islice(Recording(args.recording, SMOL.model).pools(8), args.limit):
        question = replace(QUESTION, messages=(("user", pool.problem.text),))
        rounds = list(rounds_of(pool))
        for side in seconds:
            started = time.perf_counter()
            tokens[side] += side(prm, question, rounds)
            seconds[side] += time.perf_counter() - started
    for side in seconds:
        print(f"{side.__name__}: {tokens[side]:,} tokens in {seconds[side]:.1f} s")
    print(
        f"ratio: {seconds[from_scratch] / seconds[cached]:.2f} in time, "
        f"{tokens[from_scratch] / tokens[cached]:.2f} in tokens"
    )


if __name__ == "__main__":
    main()
