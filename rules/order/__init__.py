"""DET4: results that differ although every draw agrees."""
