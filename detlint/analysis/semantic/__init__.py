"""Scopes, control flow, and what each name and call refers to."""
