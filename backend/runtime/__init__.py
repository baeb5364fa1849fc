"""A model folder on a device."""
