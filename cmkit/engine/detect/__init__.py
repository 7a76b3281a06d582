"""Scores rows with a model."""
