"""Reports as text and as pages. Views only read."""
