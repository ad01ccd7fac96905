"""Reading and writing files: images, video, text, and the limits on their size."""
