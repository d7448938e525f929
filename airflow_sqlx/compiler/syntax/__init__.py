"""Reads text: SQLX into blocks, blocks into JavaScript, and YAML into values."""
