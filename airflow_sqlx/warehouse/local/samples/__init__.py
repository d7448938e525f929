"""The files under `samples/`, which stand for a project's sources on the local warehouse."""
