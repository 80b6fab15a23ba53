"""How long a prompt may be."""

from langchain_throw.errors import QuestionTooLongError
from langchain_throw.search.protocols import Question

_MIN_SOLUTION_TOKENS = 128


def room_for_prompt(context: int, question: Question) -> int:
    return context - min(question.max_tokens, _MIN_SOLUTION_TOKENS)


def too_long(size: str, model: str, room: int) -> QuestionTooLongError:
    return QuestionTooLongError(
        f"The question is too long: {size}, where the context of {model!r} has room for "
        f"{room:,} tokens before the solution. Shorten it, or use a longer-context model."
    )
