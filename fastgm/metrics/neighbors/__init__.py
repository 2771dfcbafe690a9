"""Nearest neighbours and Parzen windows, for whole sets and for streams."""
