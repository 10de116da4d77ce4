"""Alignment, causes and hazards."""
