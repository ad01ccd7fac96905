"""The HTML page that explains a model."""
