"""What differs from task to task: labels, loss, decoding and metric."""
