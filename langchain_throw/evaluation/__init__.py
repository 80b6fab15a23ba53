"""Measure and tune: problem files, runs, replay, reports, and fitting and checking PRMs."""
