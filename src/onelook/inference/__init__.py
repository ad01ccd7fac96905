"""From photos and video to `Detections`."""
