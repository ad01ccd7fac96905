"""The YOLOv8 network.

Shapes throughout the project use these letters:

    B     images in a batch       A  anchors in an image: the cells of P3, P4 and P5
    C     classes                 G  ground-truth boxes in a batch
    H, W  height and width        R  bins for the distance to one side of a box (reg_max)
    K     keypoints of an object  E  outputs of the third branch, for each anchor
"""
