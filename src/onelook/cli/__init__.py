"""Options in, calls out."""
