"""Tell whether another model's reply was cut off, in which case its answer may be too."""

from collections.abc import Mapping
from typing import Any

# Where providers say why a reply ended, and their words for one that did not end by itself.
_ENDING_KEYS = (
    *("finish_reason", "normalized_finish_reason", "finishReason"),
    *("stop_reason", "stopReason", "done_reason", "status"),
)
_CUT_OFF = ("length", "max_tokens", "incomplete", "content_filter", "context_window_exceeded")


def ending_of(metadata: Mapping[str, Any]) -> str | None:
    """Why a chat model's reply ended, "stop" or "length"; None if the metadata does not say."""
    reasons = [str(metadata[key]).lower() for key in _ENDING_KEYS if metadata.get(key)]
    if any(reason.endswith(_CUT_OFF) for reason in reasons):
        return "length"
    return "stop" if set(reasons) - {"in_progress"} else None
