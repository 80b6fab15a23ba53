"""Policies sample tokens for the search."""
