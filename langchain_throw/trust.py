"""Put a result's trust into words, and decide whether it may stand without them."""

from typing import Any

from langchain_throw.search.confidence import written

_RIVALS_SHOWN = 3


def explain_trust(result: dict[str, Any]) -> str:
    """For a result that has an answer."""
    level = result["trust"]
    rating = f"{level}. Confidence {written(result['confidence'])} of 1."
    return f"{rating} {_reason(result)}" + " Check it before relying on it." * (level == "low")


def _reason(result: dict[str, Any]) -> str:
    if result["confidence"] == 1:
        return "A calculator gave this value, with no model."
    votes: dict[str, int] = dict(result["votes"])
    if declined := result["declined"]:
        votes["no answer"] = declined
    if (total := sum(votes.values())) == 1:
        return "Only one branch reached an answer."
    if len(votes) == 1:
        return f"{'Both' if total == 2 else f'All {total}'} branches that reached an answer agree."
    shown = [f"{answer:.60} ({count})" for answer, count in list(votes.items())[:_RIVALS_SHOWN]]
    return (
        f"The branches disagree: {result['agreeing']} of {total} gave this answer. "
        f"Commonest answers, with their votes: {', '.join(shown)}."
    )


def needs_no_caveat(result: dict[str, Any]) -> bool:
    """The search ran its course, and its trust is high, or medium with hardly any dissent."""
    if result["trust"] == "low" or result["stop_reason"] in ("timeout", "token_budget"):
        return False
    total = sum(result["votes"].values()) + result["declined"]
    is_agreed = result["agreeing"] > 1 and 4 * result["agreeing"] >= 3 * total
    return result["trust"] == "high" or is_agreed
