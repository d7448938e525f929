"""Reads a project's folder: its files, settings, YAML actions and modules."""
