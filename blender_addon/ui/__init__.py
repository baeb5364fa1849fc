"""Settings, operators and panels."""
