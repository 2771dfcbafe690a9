"""Kernel sums, each in the fastest number format that is accurate enough."""
