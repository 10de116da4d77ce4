"""Comparing two checkpoints, with the measures and the table of dumps."""
