"""Fast local math reasoning for LangChain."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from langchain_throw.chat_models import ThrowReasoner
    from langchain_throw.output_parsers import MathAnswerParser

__all__ = ["MathAnswerParser", "ThrowReasoner"]

# Imported on use: the command line and the answer helper start without LangChain.
_MODULES = {"MathAnswerParser": "output_parsers", "ThrowReasoner": "chat_models"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
