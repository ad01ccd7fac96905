"""Ways to run the network, behind one protocol."""
