"""Sample the solutions that `smol3`'s head is fitted on, and compare ways to fit it.

    python -m tests.benchmarks.head sample long-gsm8k-train.jsonl

A problem file's stem names its recording, as in `accuracy`. `sample` resumes.
"""

import argparse
from pathlib import Path

from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.training.samples import SampleStore, sample_into
from tests.benchmarks.accuracy import as_sample, read_recording, recording_path, save
from tests.benchmarks.calibration import rows_of

FOLDER = Path(".cache/smol3-head.samples")
LAYERS = (12, 18, 24, 30, 36)
PLAN = Plan.of(Options(seed=0, n=6))
STORE = SampleStore(FOLDER, PLAN.model, LAYERS, PLAN.search.n)


def question_of(row):
    return PLAN.question([("user", row["problem"])])


def sample(path):
    FOLDER.mkdir(parents=True, exist_ok=True)
    recorded = read_recording(recording := recording_path(path.stem, "default"))
    ids = {question_of(row): row["id"] for row in rows_of(path) if row["id"] not in recorded}
    for question, branches in sample_into(STORE, Engine(PLAN), [*ids]):
        save(recording, ids[question], [*map(as_sample, branches)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["sample"])
    parser.add_argument("files", type=Path, nargs="+")
    for path in parser.parse_args().files:
        sample(path)


if __name__ == "__main__":
    main()
