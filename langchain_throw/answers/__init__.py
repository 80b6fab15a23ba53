"""Find a solution's final answer, and tell whether two answers are the same."""

from langchain_throw.answers.comparison import same_answer
from langchain_throw.answers.extraction import extract_answer

__all__ = ["extract_answer", "same_answer"]
