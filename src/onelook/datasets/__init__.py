"""One reader per label format, all giving the same `Dataset`."""
