"""Fast local math reasoning for LangChain."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from langchain_throw.callbacks import ThrowCallbackHandler, ThrowProgressHandler
    from langchain_throw.chat_models import ThrowReasoner
    from langchain_throw.output_parsers import MathAnswerParser
    from langchain_throw.tools import create_math_tool

__all__ = [
    "MathAnswerParser",
    "ThrowCallbackHandler",
    "ThrowProgressHandler",
    "ThrowReasoner",
    "create_math_tool",
]

# Imported on use: the command line and the answer helper start without LangChain.
_MODULES = {
    "MathAnswerParser": "output_parsers",
    "ThrowCallbackHandler": "callbacks",
    "ThrowProgressHandler": "callbacks",
    "ThrowReasoner": "chat_models",
    "create_math_tool": "tools",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
