"""`verify --fix`: finding repairs, trying them on scratch copies, and proving the patch."""
