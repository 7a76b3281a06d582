"""Gives each signal its expected value, from the load, the weather and the other signals."""
