"""Training: `step.py` has one step, `trainer.py` the loop, and `train.py` the set-up."""
