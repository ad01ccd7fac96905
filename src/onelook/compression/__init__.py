"""Making a trained model smaller and faster: prune, recover, quantise."""
