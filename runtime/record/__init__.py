"""Runs inside the traced process, on the standard library and xxhash alone."""
