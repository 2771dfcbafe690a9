"""One file per family of metrics: check the arguments, call the engine, return a result."""
