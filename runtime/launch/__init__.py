"""Starts programs under the recorder and waits for them."""
