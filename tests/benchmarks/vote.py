"""The default search beside a full vote of 8, on the same solutions.

    python -m tests.benchmarks.vote record gsm8k.jsonl
    python -m tests.benchmarks.vote report gsm8k.jsonl math500.jsonl

`record` extends the pools that `accuracy` recorded, until no further solution could change the
vote. A draw goes to the answer that was given first, so four that agree from the start are enough.
"""

import argparse
from collections import Counter
from pathlib import Path

from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.selection import Vote
from tests.benchmarks.accuracy import (
    VARIANTS,
    FurtherSamples,
    pool_of,
    record,
    recording_path,
)
from tests.benchmarks.calibration import rows_of

N = 8


def branches_of(row, samples):
    everything = SampleAndSelect(len(samples), Vote(False), early_stop=False)
    return replay_pool(pool_of(row, samples), everything).branches


def winner_of(votes):
    counts = Counter(vote for vote in votes if vote is not None)
    return max(counts, key=counts.get, default=None)


def is_decided(votes):
    rivals, left = {*votes, "an answer not given yet"}, N - len(votes)
    return all(winner_of(votes + [rival] * left) == winner_of(votes) for rival in rivals)


def until_decided(row, samples):
    """The fewest further solutions that could decide the vote."""
    votes = [branch.vote for branch in branches_of(row, samples)]
    hoped = [winner_of(votes) or "any answer"]
    more = next(count for count in range(N) if is_decided(votes + hoped * count))
    return FurtherSamples(len(samples), len(samples) + more) if more else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "report"])
    parser.add_argument("files", type=Path, nargs="+")
    flags = parser.parse_args()
    for path in flags.files if flags.command == "record" else ():
        recording = recording_path(path.stem, "default")
        record(recording, rows_of(path), VARIANTS["default"], until_decided)


if __name__ == "__main__":
    main()
