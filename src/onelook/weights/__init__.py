"""Weight files: our own format, Ultralytics checkpoints, and the hub."""
