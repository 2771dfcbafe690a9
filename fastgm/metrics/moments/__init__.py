"""Means and covariances, and the scores that follow from them."""
