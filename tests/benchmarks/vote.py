"""The default search beside a full vote of 8, and beside itself with shuffled scores.

    python -m tests.benchmarks.vote record gsm8k.jsonl
    python -m tests.benchmarks.vote report gsm8k.jsonl math500.jsonl

`record` extends the pools that `accuracy` recorded, until no further solution could change the
vote. A draw goes to the answer that was given first, so four that agree from the start are enough.
"""

import argparse
import math
import random
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import fmean

from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.intervals import difference_interval
from langchain_throw.evaluation.records import is_right
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.selection import Vote
from tests.benchmarks.accuracy import (
    VARIANTS,
    FurtherSamples,
    pool_of,
    read_recording,
    record,
    recording_path,
    replay,
    show,
    until_replayable,
)
from tests.benchmarks.calibration import rows_of
from tests.benchmarks.ratios import speed_up

DEFAULT = VARIANTS["default"]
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


def full_vote(row, samples):
    """Its answer and tokens. Solutions that could not change it count at the others' length."""
    branches = branches_of(row, samples)
    if not is_decided(votes := [branch.vote for branch in branches]):
        raise SystemExit(f"The vote on {row['id']} is not decided. Run `record`.")
    winner = winner_of(votes)
    answer = next((branch.answer for branch in branches if branch.vote == winner), None)
    return answer, N * fmean(branch.length for branch in branches)


def search(row, samples, options):
    if not (result := replay(row, samples, options)):
        raise SystemExit(f"The search on {row['id']} needs more solutions. Run `record`.")
    return result.answer, result.usage.policy_tokens


def donors_of(recorded):
    return [math.prod(recorded[key][0]["scores"]) for key in sorted(recorded)]


def shuffled(donors, row, samples):
    """Each solution takes the score of a random problem's first one, spread over its steps."""
    draws = random.Random(row["id"])

    def rescored(sample):
        score, steps = draws.choice(donors), len(sample["steps"])
        return sample | {"scores": [score ** (1 / steps)] * steps}

    return [*map(rescored, samples)]


def until_comparable(donors, row, samples):
    return (
        until_decided(row, samples)
        or until_replayable(DEFAULT, row, samples)
        or until_replayable(DEFAULT, row, shuffled(donors, row, samples))
    )


def graded(row, sides):
    """For each side: whether it was right, and its tokens."""
    problem = Problem(row["problem"], row["answer"])
    return {side: (is_right(answer, problem), cost) for side, (answer, cost) in sides.items()}


def outcomes(rows, recorded):
    donors = donors_of(recorded)
    for row in rows:
        samples = recorded[row["id"]]
        sides = {
            "The search": search(row, samples, DEFAULT),
            "A vote of 8": full_vote(row, samples),
            "Shuffled scores": search(row, shuffled(donors, row, samples), DEFAULT),
        }
        yield graded(row, sides)


def report(name, problems):
    columns = {side: zip(*(each[side] for each in problems), strict=True) for side in problems[0]}
    own_grades, own_tokens = columns.pop("The search")
    show(f"{name}, the search, on {fmean(own_tokens):.0f} tokens", own_grades)
    for side, (grades, tokens) in columns.items():
        show(f"  {side}, on {fmean(tokens):.0f} tokens", grades)
        gains = [own - other for own, other in zip(own_grades, grades, strict=True)]
        show("    The search's gain", gains, difference_interval)
        print(f"    The search's share of its tokens: {speed_up(own_tokens, tokens)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "report"])
    parser.add_argument("files", type=Path, nargs="+")
    flags, everything = parser.parse_args(), []
    for path in flags.files:
        rows, recording = rows_of(path), recording_path(path.stem, "default")
        if flags.command == "record":
            donors = donors_of(read_recording(recording))
            record(recording, rows, DEFAULT, partial(until_comparable, donors))
        report(path.stem, problems := [*outcomes(rows, read_recording(recording))])
        everything += problems
    if flags.files[1:]:
        report("All", everything)


if __name__ == "__main__":
    main()
