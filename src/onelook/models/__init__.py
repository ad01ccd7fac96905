"""The YOLOv8 network and its weight files.

Shapes throughout the project use these letters:

    B  images in a batch          A  anchors in an image (cells of P3, P4 and P5)
    C  classes                    G  true boxes in a batch
    H, W  height and width        R  bins of one side's distance (REG_MAX)

A box is always (x1, y1, x2, y2) in pixels.
"""
