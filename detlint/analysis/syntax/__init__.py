"""A file's nodes: parsing them quickly, indexing them, and finding them in the text."""
