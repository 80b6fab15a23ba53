"""Work out the hidden states of solutions that were recorded without them.

    python -m tests.benchmarks.rereading gsm8k.jsonl
    python -m tests.benchmarks.head_samples pack gsm8k.jsonl

A head can then be judged on the very solutions that the vote and `confidence` were. It takes
nearly as long as sampling them did, and resumes.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from langchain_throw.answers.extraction import ANSWER_REQUEST
from langchain_throw.assembly.engine import Engine
from langchain_throw.calculator import Calculator
from langchain_throw.policies.preambles import Preambles
from langchain_throw.policies.steering import Steering
from langchain_throw.scorers.backbone_head import BackboneHead
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Token
from langchain_throw.training.samples import FeatureRecorder
from tests.benchmarks import packed_features
from tests.benchmarks.accuracy import read_recording, recording_path
from tests.benchmarks.calibration import rows_of
from tests.benchmarks.head_samples import LAYERS, PLAN, STORE, features_with_digits, question_of


def inserted_places(text, question):
    """Those of the characters that the calculator wrote, or that ask for the answer."""
    calculator, places = Calculator.for_question(question.text), set()
    for end in range(1, len(text)):
        insertion = Steering(calculator, text[:end]).after(1)
        if insertion and text.startswith(insertion.text, end):
            places.update(range(end, end + len(insertion.text)))
    if (start := text.find(ANSWER_REQUEST)) >= 0:
        places.update(range(start, start + len(ANSWER_REQUEST)))
    return places


def steps_of(sample, question, tokenizer):
    text, steps, start = "".join(sample["steps"]), [], 0
    inserted = inserted_places(text, question)
    for step in sample["steps"]:
        encoded = tokenizer(step, add_special_tokens=False, return_offsets_mapping=True)
        spans = zip(encoded.input_ids, encoded.offset_mapping, strict=True)
        steps.append(
            [Token(step[a:b], id=i, is_inserted=start + a in inserted) for i, (a, b) in spans]
        )
        start += len(step)
    if sample["finish_reason"] == "stop" and ANSWER_REQUEST not in text:
        steps[-1].append(Token("", id=tokenizer.eos_token_id))
    steps[-1][-1] = replace(steps[-1][-1], end=sample["finish_reason"])
    return steps


def reread(backend, preambles, question, samples):
    recorder, tokenizer = (
        FeatureRecorder(LAYERS, features_with_digits),
        backend.checkpoint.tokenizer,
    )
    reader = BackboneHead(recorder, backend.model, backend.prompts, preambles)
    branches = {Branch((index,)): sample for index, sample in enumerate(samples)}
    reader.start(question, [*branches])
    reader.score(
        [(b, s) for b, each in branches.items() for s in steps_of(each, question, tokenizer)]
    )
    for branch in branches:
        reader.release(branch)
    return [*map(recorder.take, branches)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    backend, preambles, packed = Engine(PLAN).backend, Preambles(), packed_features.read()
    STORE.folder.mkdir(parents=True, exist_ok=True)
    for path in parser.parse_args().files:
        recorded = read_recording(recording_path(path.stem, "default"))
        for row in rows_of(path):
            samples, question = recorded.get(row["id"]), question_of(row)
            if samples and row["id"] not in packed and question not in STORE:
                STORE.write(question, reread(backend, preambles, question, samples))


if __name__ == "__main__":
    main()
