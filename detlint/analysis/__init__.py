"""What a name refers to, what a value is, and how often a line runs."""
