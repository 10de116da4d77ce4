"""Reducing a trace to an entry of a snapshot, and comparing a run with such an entry."""
