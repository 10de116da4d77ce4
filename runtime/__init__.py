"""Recording what a program draws, and comparing the records."""
