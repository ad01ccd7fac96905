"""From the network's output and the true boxes to one number."""
