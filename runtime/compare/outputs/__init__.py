"""Comparing what the programs wrote and printed."""
