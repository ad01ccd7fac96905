"""Read labelled images in any supported format as one `Dataset`, split it, and check it."""
