"""One solution from a chat model, which cannot be written into.

So each value is checked once it is whole. After a false value, the line is corrected and the model
is asked to go on. A solution that marks no answer is asked for one.
"""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from langchain_throw.answers.extraction import marked_answer
from langchain_throw.answers.thinking import is_thinking, split_thinking
from langchain_throw.calculator import Calculator
from langchain_throw.calculator.checking import first_correction
from langchain_throw.search.branches import Calculation
from langchain_throw.search.protocols import Question, Token, text_of

Call = Callable[[Sequence[tuple[str, str]]], Generator[Token]]

_GO_ON = (
    "A calculator has given your last value exactly: {}. Go on from there, without repeating a "
    "line. Write out each calculation, and finish with the answer in \\boxed{{}}."
)
_ASK = "Give only the final answer, in \\boxed{}. If there is none, give \\boxed{N/A}."
_MAY_BE_A_SIGN = re.compile(r"[=≈\\]|\b(?:is|equals)\b")
_MAX_HELD_TOKENS = 400


def solution(call: Call, question: Question, further_calls: int) -> Generator[Token]:
    calculator = Calculator.for_question(question.text) if question.calculator else None
    turns, text, has_asked = question.messages, "", False
    while True:
        request = None
        with closing(call(turns)) as tokens:
            for stretch in _stretches(tokens):
                correction = None
                if calculator and len(stretch) > 1 and not is_thinking(text):
                    correction = first_correction(calculator, text, text_of(stretch))
                if correction and further_calls:
                    value = Calculation(correction.expression, correction.value)
                    stretch = [
                        *_start_of(stretch, correction.keep),
                        _inserted(f" {value.value}\n", value),
                    ]
                    request = _GO_ON.format(f"{value.expression} = {value.value}")
                elif correction and correction.is_false:
                    stretch[0] = replace(stretch[0], is_false=True)
                text += text_of(stretch)
                # A solution that ended at a stop sequence may lack its answer on purpose.
                may_ask = further_calls and not (has_asked or question.stop)
                if stretch[-1].end == "stop" and may_ask and not marked_answer(text):
                    stretch[-1], request, has_asked = _inserted("\n\n"), _ASK, True
                    text += "\n\n"
                yield from stretch
                if request:
                    break
        if not request:
            return
        further_calls -= 1
        reply = split_thinking(text)[1].strip() or "(no reply)"
        turns = (*question.messages, ("assistant", reply), ("user", request))


def _stretches(tokens: Iterable[Token]) -> Iterator[list[Token]]:
    """Tokens pass one by one, but from what may be a sign they wait for the end of the sentence."""
    held: list[Token] = []
    for token in tokens:
        is_word = token.text[1:].isalpha()
        if held and is_word and (held[-1].text.endswith(".") or len(held) > _MAX_HELD_TOKENS):
            yield held
            held = []
        held.append(token)
        if token.end or "\n" in token.text or not _MAY_BE_A_SIGN.search(held[0].text):
            yield held
            held = []


def _start_of(stretch: Sequence[Token], text: str) -> Iterator[Token]:
    for token in stretch:
        if text:
            yield replace(token, text=token.text[: len(text)], end=None)
            text = text[len(token.text) :]


def _inserted(text: str, calculation: Calculation | None = None) -> Token:
    return Token(text, is_inserted=True, calculation=calculation)
