"""Cross-validate the rules of `optimize="tokens"` where the highest score wins.

python -m tests.benchmarks.thrift RECORDING

In each of five folds, the cheapest rule within a point of Best-of-N is chosen on the other four.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

from langchain_throw.config.presets import PAPER, SMOL
from langchain_throw.evaluation.intervals import difference_interval
from langchain_throw.evaluation.recordings import Recording
from langchain_throw.evaluation.records import is_right
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.best_first import BestFirstRules
from langchain_throw.search.selection import HighestScore
from langchain_throw.search.strategies import BestFirst

FOLDS = 5
TOLERANCE = 0.01
RULES = [
    BestFirstRules(patience=patience, accept=accept, floor=floor, margin=margin)
    for patience, accept, floor, margin in product(
        (0, 0.001, 0.01, 0.03), (0.5, 0.8), (0, 0.1, 0.3), (1.5, 4)
    )
]


def describe(outcomes, baseline):
    differences = outcomes[:, 0] - baseline[:, 0]
    low, high = 100 * np.array(difference_interval(differences.tolist()))
    return (
        f"{1 - outcomes[:, 1].sum() / baseline[:, 1].sum():.1%} of the tokens saved, "
        f"{100 * differences.mean():+.1f} points ({low:+.1f} to {high:+.1f})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    strategies = [SampleAndSelect(8, HighestScore(), early_stop=False)]
    strategies += [BestFirst(PAPER.search, HighestScore(), rule) for rule in RULES]
    rows = []
    for pool in Recording(parser.parse_args().recording, SMOL.model).pools(8):
        results = (replay_pool(pool, strategy) for strategy in strategies)
        rows.append([(is_right(r.answer, pool.problem), r.usage.policy_tokens) for r in results])
    table = np.array(rows, dtype=float)

    def choose(train):
        accuracy, tokens = train.mean(0).T
        return np.where(accuracy >= accuracy[0] - TOLERANCE, tokens, np.inf).argmin()

    held_out, folds = np.empty_like(table[:, 0]), np.arange(len(table)) % FOLDS
    for fold in range(FOLDS):
        held_out[folds == fold] = table[folds == fold, choose(table[folds != fold])]
    print(f"Cross-validated on {len(table)} problems: {describe(held_out, table[:, 0])}")
    print(f"The default rule: {describe(table[:, 1 + RULES.index(BestFirstRules())], table[:, 0])}")


if __name__ == "__main__":
    main()
