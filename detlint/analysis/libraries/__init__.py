"""Tables of what torch, NumPy and other libraries do."""
