"""Runs a project's JavaScript in a sandbox."""
