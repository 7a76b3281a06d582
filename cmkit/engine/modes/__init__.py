"""Fault modes: teaching them, and recognising them."""
