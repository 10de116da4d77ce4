"""Renderers. Nothing else formats."""
