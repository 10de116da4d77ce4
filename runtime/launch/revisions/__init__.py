"""Running a program as it was at another commit, without touching the working tree."""
