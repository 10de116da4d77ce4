"""What one run shows to be wrong with its randomness."""
