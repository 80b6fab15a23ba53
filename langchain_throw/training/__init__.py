"""Fit a PRM head on sampled solutions."""
