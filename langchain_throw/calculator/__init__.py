"""Exact arithmetic on text. It parses a fixed grammar, and stays out wherever it is unsure."""

from langchain_throw.calculator.reading import Calculator

__all__ = ["Calculator"]
