"""DET1: draws from a global generator."""
