"""A random plan drawn on the host; pixels moved on the training device."""
