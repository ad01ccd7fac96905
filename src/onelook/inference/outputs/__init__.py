"""Saving what `predict` finds: pictures, video, and files for other tools."""
