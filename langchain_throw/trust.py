"""How far a result can be trusted, from how its branches voted."""

from __future__ import annotations

from typing import Any, Literal

from langchain_throw.assembly.expressions import CALCULATOR

Trust = Literal["high", "medium", "low", "unconfirmed"]

_RIVALS_SHOWN = 3


def judge(result: dict[str, Any]) -> tuple[Trust, str]:
    """The level for a result that has an answer, and the reason in words."""
    if result.get("backend") == CALCULATOR:
        return "high", "A calculator gave this value, with no model."
    votes: dict[str, int] = dict(result["votes"])
    if declined := result.get("declined"):
        votes["no answer"] = declined
    total, commonest = sum(votes.values()), max(votes.values())
    # The highest score need not have the most votes, so the winner's own are what count.
    agreeing = result["agreeing"]
    rating = f"Confidence {result['confidence']:.2f} of 1."
    if total == 1:
        return "unconfirmed", f"Only one branch reached an answer. {rating}"
    if len(votes) == 1:
        level: Trust = "high" if total > 2 and result["confidence"] >= 0.5 else "medium"
        return level, f"All {total} branches that reached an answer agree. {rating}"
    shown = [f"{answer:.60} ({count})" for answer, count in list(votes.items())[:_RIVALS_SHOWN]]
    return "medium" if agreeing == commonest and 2 * agreeing > total else "low", (
        f"The branches disagree: {agreeing} of {total} gave this answer. Commonest "
        f"answers, with their votes: {', '.join(shown)}. {rating} Check it before relying on it."
    )


def needs_no_caveat(result: dict[str, Any]) -> bool:
    """The search ran its course, and three in four of its branches gave the answer."""
    if result["answer"] is None or result["stop_reason"] in ("timeout", "token_budget"):
        return False
    total = sum(result["votes"].values()) + result.get("declined", 0)
    return judge(result)[0] in ("high", "medium") and 4 * result["agreeing"] >= 3 * total
