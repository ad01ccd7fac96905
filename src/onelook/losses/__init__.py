"""From the network's output and the ground truth to the loss."""
