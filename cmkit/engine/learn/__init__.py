"""Collects healthy rows and makes a model from them."""
