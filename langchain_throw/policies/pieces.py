"""For policies that take and give text, whose chunks may hold several steps, or half of one."""

import re
from collections.abc import Mapping
from typing import Any

from langchain_throw.search.protocols import TokenFeatures

# About a token each. A piece ends at a line break and at "=", where a step or the calculator acts.
_PIECE = re.compile(
    r" ?[^\W\d_]{1,12}|\d{1,3}|[^\w\s=]* *\n+| ?[^\w\s=≈]{0,2}[=≈]| ?[^\w\s]{1,2}|.", re.DOTALL
)
# The ways in which models write their control tokens.
_CONTROL_TOKEN = re.compile(
    r"<(?=[|\uff5c]|/?(?:s|think|tool_\w+|bos|eos|\w+_of_\w+)>)|\[(?=/?(?:INST|SYSTEM_PROMPT)\])"
)


def split_pieces(text: str) -> list[str]:
    return _PIECE.findall(text)


def as_plain_text(text: str) -> str:
    """A server would read a control token in a user's text as one, so it is broken up unseen."""
    return _CONTROL_TOKEN.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def chunk_features(logprobs: Any) -> TokenFeatures | None:
    """The sum over a chunk's tokens, from any of the shapes in which servers give them."""
    if isinstance(logprobs, Mapping) and "token_logprobs" in logprobs:
        chosen = logprobs["token_logprobs"] or ()
        tops = logprobs.get("top_logprobs") or [None] * len(chosen)
        pairs = [(each, [*(top or {}).values()]) for each, top in zip(chosen, tops, strict=True)]
    else:
        entries = logprobs.get("content") if isinstance(logprobs, Mapping) else logprobs
        pairs = [
            (entry["logprob"], [top["logprob"] for top in entry.get("top_logprobs") or ()])
            for entry in entries or ()
        ]
    features = [
        TokenFeatures.from_logprobs(each, [p for p in top if p is not None] or [each])
        for each, top in pairs
        if each is not None
    ]
    if not features:
        return None
    return TokenFeatures(sum(f.surprisal for f in features), sum(f.entropy for f in features))
