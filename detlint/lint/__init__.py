"""The static engine: files, settings, suppressions and fixes."""
