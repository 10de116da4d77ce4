"""Follows calls from file to file, by a summary of each."""
