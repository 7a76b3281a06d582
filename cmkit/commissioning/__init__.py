"""Writes a first config from what a source offers: `cmkit init`."""
