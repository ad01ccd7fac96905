"""Save what `predict` finds: pictures, videos, and files for other tools."""
