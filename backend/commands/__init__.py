"""The command line, the worker and doctor."""
