"""Likelihoods, divergences and the fits that minimise them."""
