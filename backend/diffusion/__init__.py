"""Schedules, samplers and conditions."""
