"""Turns what instruments send into signals that a detector can judge."""
