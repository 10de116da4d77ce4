"""Training loops, and which lines run on every step."""
