"""Trying speed-ups on the user's own model and device."""
