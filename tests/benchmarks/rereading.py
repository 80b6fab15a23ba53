"""Score recorded solutions with `smol3-head`, by reading them again for their hidden states."""

from dataclasses import replace

from langchain_throw.answers.extraction import ANSWER_REQUEST
from langchain_throw.calculator import Calculator
from langchain_throw.policies.steering import Steering
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Token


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


def reread(reader, tokenizer, question, samples):
    """Each one's step scores, only as they are asked for: reading costs as much as sampling."""
    branches = [Branch((index,)) for index in range(len(samples))]
    reader.start(question, branches)
    try:
        for branch, sample in zip(branches, samples, strict=True):
            steps = [(branch, step) for step in steps_of(sample, question, tokenizer)]
            yield [round(score.value, 6) for score in reader.score(steps)]
    finally:
        for branch in branches:
            reader.release(branch)
