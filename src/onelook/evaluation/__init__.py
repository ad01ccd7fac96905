"""How good a detector is: COCO metrics, curves and confusions."""
