"""Pictures, texture sets and material folders, read and written."""
