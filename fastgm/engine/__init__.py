"""Passes over pairs of rows: the plan, the choice of number format, threads and progress."""
