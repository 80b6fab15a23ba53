"""One solution from a chat model, which cannot be written into.

So each line is checked once it is whole. After a false value, the line is corrected and the model
is asked to go on. A solution that marks no answer is asked for one.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from langchain_throw.answers.extraction import marked_answer
from langchain_throw.answers.thinking import is_thinking, split_thinking
from langchain_throw.calculator import Calculator
from langchain_throw.calculator.checking import first_correction
from langchain_throw.search.branches import Calculation
from langchain_throw.search.protocols import Question, Token, text_of

Call = Callable[[Sequence[tuple[str, str]]], Generator[Token, None, None]]

_GO_ON = (
    "A calculator has given your last value exactly: {}. Go on from there, without repeating a "
    "line. Write out each calculation, and finish with the answer in \\boxed{{}}."
)
_ASK = "Give only the final answer, in \\boxed{}. If there is none, give \\boxed{N/A}."
_MAX_LINE_TOKENS = 400


def solution(call: Call, question: Question, further_calls: int) -> Generator[Token, None, None]:
    calculator = Calculator.for_question(question.text) if question.calculator else None
    turns, text, has_asked = question.messages, "", False
    while True:
        request = None
        with closing(call(turns)) as tokens:
            for line in _lines(tokens):
                correction = None
                if calculator and not is_thinking(text + text_of(line)):
                    correction = first_correction(calculator, text, text_of(line))
                if correction and further_calls:
                    value = Calculation(correction.expression, correction.value)
                    line = [
                        *_start_of(line, correction.keep),
                        _inserted(f" {value.value}\n", value),
                    ]
                    request = _GO_ON.format(f"{value.expression} = {value.value}")
                elif correction and correction.is_false:
                    line[0] = replace(line[0], is_false=True)
                text += text_of(line)
                # A solution that ended at a stop sequence may lack its answer on purpose.
                may_ask = further_calls and not (has_asked or question.stop)
                if line[-1].end == "stop" and may_ask and not marked_answer(text):
                    line[-1], request, has_asked = _inserted("\n\n"), _ASK, True
                    text += "\n\n"
                yield from line
                if request:
                    break
        if not request:
            return
        further_calls -= 1
        reply = split_thinking(text)[1].strip() or "(no reply)"
        turns = (*question.messages, ("assistant", reply), ("user", request))


def _lines(tokens: Iterable[Token]) -> Iterator[list[Token]]:
    line: list[Token] = []
    for token in tokens:
        line.append(token)
        # A very long line is passed on at a word, where it cannot be in the middle of a number.
        if (
            token.end
            or "\n" in token.text
            or (len(line) > _MAX_LINE_TOKENS and token.text[1:].isalpha())
        ):
            yield line
            line = []


def _start_of(line: Sequence[Token], text: str) -> Iterator[Token]:
    for token in line:
        if text:
            yield replace(token, text=token.text[: len(text)], end=None)
            text = text[len(token.text) :]


def _inserted(text: str, calculation: Calculation | None = None) -> Token:
    return Token(text, is_inserted=True, calculation=calculation)
