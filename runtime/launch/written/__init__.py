"""Finding the files that a run wrote, and keeping in its trace what a comparison will need."""
