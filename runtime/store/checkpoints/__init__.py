"""Reading checkpoints without torch, and without running anything that they hold."""
