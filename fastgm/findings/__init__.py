"""From scores and rows to sentences on what is wrong with a model."""
