"""What is inside the files that programs write. Nothing here needs torch, or executes a file."""
