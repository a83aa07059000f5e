"""Samples, and the layouts that they come in."""
