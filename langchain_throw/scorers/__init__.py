"""Scorers judge the steps of a solution."""
