"""Read the answers of finished branches, and group the equal ones."""

from collections.abc import Callable, Sequence

from langchain_throw.answers.extraction import DECLINED, bare_answer
from langchain_throw.answers.voting import canonical_answers
from langchain_throw.search.branches import Branch


def read_votes(
    question: str, branches: Sequence[Branch], read_answer: Callable[[str], str | None]
) -> dict[Branch, tuple[str | None, str]]:
    """The answer and the vote of those that have one. They come in the order of their ends."""
    marked = {branch: answer for branch in branches if (answer := read_answer(branch.text))}
    votes = canonical_answers([*marked.values()], question)
    return {
        branch: (_as_shown(answer, votes[answer]), votes[answer])
        for branch, answer in marked.items()
    }


def _as_shown(marked: str, vote: str) -> str | None:
    if marked == DECLINED:
        return None
    return marked if marked == vote else bare_answer(marked)
