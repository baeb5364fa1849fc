"""Scoring a model: one report and one contact sheet."""
