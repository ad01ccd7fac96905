"""YOLO and Darknet: one text file of rows for each image, in fractions of the image."""
