"""Turns scores and limits into episodes."""
