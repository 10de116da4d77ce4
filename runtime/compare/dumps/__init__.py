"""Comparing tensors that were stored whole."""
