"""The auto estimator: a quadratic's share of MMD² exactly, from moments, and the rest from random blocks."""
