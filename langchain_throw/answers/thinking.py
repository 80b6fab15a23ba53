"""Tell a model's thinking from its reply."""

THINKING_START, THINKING_END = "<think>", "</think>"
CLOSE_THINKING = f"\n{THINKING_END}\n\n"


def split_thinking(text: str) -> tuple[str, str]:
    """The thinking and the reply. Where a chat template opens the thinking, only its end shows."""
    closed, _, rest = text.rpartition(THINKING_END)
    reply, _, unclosed = rest.partition(THINKING_START)
    thinking = f"{closed}\n{unclosed}".replace(THINKING_START, "").replace(THINKING_END, "")
    return thinking.strip(), reply


def is_thinking(text: str) -> bool:
    return text.rfind(THINKING_START) > text.rfind(THINKING_END)
