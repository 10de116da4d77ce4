"""The calls that draw random numbers, and those that seed."""
