"""Running tasks: settings, threads, clusters, progress and checkpoints."""
