"""Give out the start of the reply while the search still runs, as soon as it is certain."""

from collections.abc import Sequence

from langchain_throw.answers.extraction import ANSWER_REQUEST
from langchain_throw.answers.thinking import split_thinking
from langchain_throw.search.branches import Branch
from langchain_throw.search.events import Wrote


class EarlyReply:
    def __init__(self) -> None:
        self._given = 0

    def more(self, branches: Sequence[Branch]) -> Wrote | None:
        """Only a branch with no rival left is sure to be the reply, whether or not it answers."""
        rivals = [branch for branch in branches if branch.status in ("open", "finished")]
        # If a limit cuts it off, the longest attempt is the reply.
        if len(rivals) != 1 or sum(b.length >= rivals[0].length for b in branches) > 1:
            return None
        thinking, reply = split_thinking(rivals[0].text)
        # Our request for the answer is reworded or left out at the end.
        text = reply.partition(ANSWER_REQUEST.lstrip())[0].strip()
        if not (rivals[0].is_open and text[self._given :]):
            return None
        wrote = Wrote("" if self._given else thinking, text[self._given :])
        self._given = len(text)
        return wrote
