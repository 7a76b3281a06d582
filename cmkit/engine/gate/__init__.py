"""Decides which rows and signals can be judged: the run state and the sensor checks."""
