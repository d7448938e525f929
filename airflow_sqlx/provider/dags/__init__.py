"""Builds DAGs and task groups from projects."""
