"""Puts samples on a regular grid."""
