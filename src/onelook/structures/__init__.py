"""Boxes, masks, keypoints and detections as NumPy arrays. A box is (x1, y1, x2, y2) in pixels."""
