"""The search with `smol3-head` on test problems, beside the default and a vote of 8.

    python -m tests.benchmarks.head_check gsm8k.jsonl tests/benchmarks/everyday.jsonl

All sides replay the same recorded solutions. The head scores the states that `rereading` gave.
"""

import argparse
from pathlib import Path

from langchain_throw.config.presets import SMOL3_WITH_HEAD
from langchain_throw.scorers.head import Head
from tests.benchmarks.accuracy import read_recording, recording_path, replayed
from tests.benchmarks.calibration import confidences, describe, rows_of
from tests.benchmarks.head import read_recorded, show_aucs
from tests.benchmarks.vote import DEFAULT, outcomes, report

WITH_HEAD = DEFAULT.overridden(prm=SMOL3_WITH_HEAD.prm)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    paths, head = parser.parse_args().files, Head.load(SMOL3_WITH_HEAD.prm).weights
    problems, answers, plain, scored = [], [], [], []
    for path in paths:
        rows, recorded = rows_of(path), read_recording(recording_path(path.stem, "default"))
        as_recorded = read_recorded([path])
        rescored = [each.scored_by(head) for each in as_recorded]
        plain += as_recorded
        scored += rescored
        by_head = {each.row["id"]: each.samples for each in rescored}
        if missing := {row["id"] for row in rows} - by_head.keys():
            raise SystemExit(
                f"{len(missing)} of {path}'s problems have no states. Run `rereading`."
            )
        pairs = zip(outcomes(rows, by_head, WITH_HEAD), outcomes(rows, recorded), strict=True)
        report(path.stem, own := [a | {"The default": b["The search"]} for a, b in pairs])
        problems += own
        describe(path.stem, own := confidences(replayed(by_head, rows, WITH_HEAD)))
        answers += own
    report("All", problems)
    describe("All", answers)
    grades = [each.graded().is_right for each in plain]
    show_aucs("confidence", [each.scores() for each in plain], grades)
    show_aucs("The head", [each.scores() for each in scored], grades)


if __name__ == "__main__":
    main()
