"""One pass over the pairs of two sets: surveyed, planned, packed and swept."""
