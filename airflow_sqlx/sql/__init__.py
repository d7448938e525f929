"""Reads and quotes SQL text."""
