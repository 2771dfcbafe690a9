"""Scores and tests for each column, and for each pair of columns."""
