"""Vibration: features of a waveform, and faults named from its spectra."""
