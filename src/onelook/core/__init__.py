"""What every other folder shares: boxes, images, results, errors. No PyTorch here."""
