"""One task on one thread: centre, pack and sweep."""
