"""Speed and memory targets, each measured as a ratio in one run: `scripts/benchmark`."""
