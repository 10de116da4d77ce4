"""Why two runs part."""
