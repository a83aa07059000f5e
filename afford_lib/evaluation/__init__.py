"""Scoring a method on a dataset."""
