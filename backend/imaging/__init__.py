"""Tensors on a torus."""
