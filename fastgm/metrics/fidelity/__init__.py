"""Fidelity and diversity: do samples look real, and is all of the real data reached?"""
