"""How well a PRM's scores tell right solutions from wrong ones, on recorded samples.

python -m tests.benchmarks.prm_quality RECORDING
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch

from langchain_throw.answers import extract_answer
from langchain_throw.config.presets import SMOL
from langchain_throw.evaluation.recordings import Recording
from langchain_throw.evaluation.records import is_right
from langchain_throw.training.validation import auc, aucs_within


def estimate(statistic, count):
    """The statistic over all problems, with a 95% bootstrap interval over problems."""
    resamples = np.random.default_rng(0).integers(count, size=(2000, count))
    low, high = np.percentile([statistic(rows) for rows in resamples], [2.5, 97.5])
    return f"{statistic(np.arange(count)):.3f} ({low:.3f} to {high:.3f}), {count} problems"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    recording = Recording(parser.parse_args().recording, SMOL.model)
    scores, grades = [], []
    for pool in recording.pools(recording.n):
        scores.append([math.prod(sample.scores) for sample in pool.samples])
        grades.append(
            [
                sample.finish_reason == "stop"
                and is_right(sample.answer or extract_answer("".join(sample.steps)), pool.problem)
                for sample in pool.samples
            ]
        )
    scores, grades = torch.tensor(scores), torch.tensor(grades)
    within = np.array(aucs_within(scores, grades))
    print("AUC:", estimate(lambda rows: auc(scores[rows], grades[rows]), len(scores)))
    print("AUC within a problem:", estimate(lambda rows: within[rows].mean(), len(within)))


if __name__ == "__main__":
    main()
