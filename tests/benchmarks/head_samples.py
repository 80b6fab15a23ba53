"""Sample the solutions that a head for `smol3` is fitted on, with their hidden states.

    python -m tests.benchmarks.head_samples sample long-gsm8k-train.jsonl
    python -m tests.benchmarks.head_samples sample-forks discrete-math-train.jsonl
    python -m tests.benchmarks.head_samples pack long-gsm8k-train.jsonl discrete-math-train.jsonl

A file's stem names its recording, as in `accuracy`. Sampling resumes, and leaves the states in a
local folder, from which `pack` adds them to the recordings. The recorded files are:

- `long-gsm8k-train`: at least 250 characters, since those divide the solutions more often.
- `medium-gsm8k-train`: 170 to 249 characters, so that a head also sees questions of usual length.
- `short-math-train`: any subject, at most 160 characters.
- `discrete-math-train`: counting, number theory and prealgebra, whose solutions are the shortest.
  161 to 320 characters, with no diagram.
- `prealgebra-train`: over 200 characters, with no diagram.
"""

import argparse
from functools import partial
from pathlib import Path

import torch

from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.scorers.confidence import digit_tokens
from langchain_throw.scorers.head import STATISTICS, step_features
from langchain_throw.search.selection import Vote
from langchain_throw.search.stages import expand, finish, run_stage, still_open
from langchain_throw.training.samples import SampleStore, Screening, sample_into
from tests.benchmarks import packed_features
from tests.benchmarks.accuracy import BRANCHES, as_sample, read_recording, recording_path, save
from tests.benchmarks.calibration import rows_of

LAYERS = (24, 30)
STATES = [(tokens, layer) for tokens in ("digits", "all") for layer in LAYERS]
# About the share of a hard problem's solution that the paper's 350 tokens are of Qwen's.
START_TOKENS = 160
PLAN = Plan.of(Options(seed=0, n=6))
STORE = SampleStore(Path(".cache/smol3-head.samples"), PLAN.model, LAYERS, PLAN.search.n)


class ForkedScreening(Screening):
    """Every further start is forked, so that `forks` can replay any choice among the starts."""

    def run(self, branches):
        vote = Vote(weighted=False)
        yield from self.screen(branches)
        yield from run_stage(1, branches, START_TOKENS, vote, bound=None)
        forks = yield from expand(still_open(branches), 2)
        yield from finish(2, branches + forks, vote, early_stop=False, bounded=False)


def question_of(row):
    return PLAN.question([("user", row["problem"])])


def features_with_digits(tokens):
    """A head's features, after the mean states of the step's digits alone."""
    usual, digits = step_features(tokens), digit_tokens(tokens)
    own = step_features(digits) if digits else torch.zeros_like(usual)
    return torch.cat([own[:-STATISTICS], usual])


def sample(paths, strategy):
    STORE.folder.mkdir(parents=True, exist_ok=True)
    engine = Engine(PLAN)
    engine.backend.max_branches = BRANCHES
    for path in paths:
        recorded = read_recording(recording := recording_path(path.stem, "default"))
        ids = {question_of(row): row["id"] for row in rows_of(path) if row["id"] not in recorded}
        pools = sample_into(STORE, engine, [*ids], strategy, features_with_digits)
        for question, branches in pools:
            save(recording, ids[question], [*map(as_sample, branches)])


def pack(paths):
    questions = {row["id"]: question_of(row) for path in paths for row in rows_of(path)}
    features = {
        key: torch.cat([solution.features for solution in STORE.read(question)])
        for key, question in questions.items()
        if question in STORE
    }
    packed_features.add(features, len(STATES))


def main():
    commands = {
        "sample": partial(sample, strategy=Screening(STORE.n)),
        "sample-forks": partial(sample, strategy=ForkedScreening(STORE.n)),
        "pack": pack,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("files", type=Path, nargs="+")
    flags = parser.parse_args()
    commands[flags.command](flags.files)


if __name__ == "__main__":
    main()
