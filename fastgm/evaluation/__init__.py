"""Many metrics at once: the report, the real-data baseline, saved references and comparisons."""
