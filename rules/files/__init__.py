"""DET0: files that cannot be checked, and comments that do nothing."""
