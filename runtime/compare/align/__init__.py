"""Pairing the processes, draws and results of two runs."""
