"""Measure a model: COCO's metrics, its mistakes, and the report that shows them."""
