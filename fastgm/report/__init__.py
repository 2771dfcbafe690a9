"""A report as plain data: its parts, its stored form, and differences between its scores."""
