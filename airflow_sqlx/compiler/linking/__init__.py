"""Turns what the JavaScript declared into named actions and their dependencies."""
