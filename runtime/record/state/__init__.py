"""Recording the training state around checkpoints, so that a resumed run can be checked."""
