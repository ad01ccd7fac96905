"""The HTML page that shows an evaluation, and the training that led to it."""
