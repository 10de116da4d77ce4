"""One module for each thing that the recorder patches."""
