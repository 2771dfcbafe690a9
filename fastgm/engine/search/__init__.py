"""Exact searches: nearest rows, and rows inside balls."""

from fastgm.engine.search.balls import count_in_balls
from fastgm.engine.search.nearest import find_nearest

__all__ = ["count_in_balls", "find_nearest"]
