"""Augmentation in two halves: a random plan drawn on the host, and pixels moved on the device.

A *view* is one picture made from up to four images, its *tiles*. The tiles lie on a *canvas* that
runs from -imgsz to +imgsz, and a 3x3 matrix warps the canvas to the output. The canvas is never
drawn: it is only coordinates. A batch has V views: one for each image, or two with mixup.
"""
