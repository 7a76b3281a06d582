"""Slow drift of each signal from its expected value, and when it will reach a limit."""
