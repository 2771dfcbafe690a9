"""What a sweep does with each tile, and how the tasks' partial results are merged."""
