"""A run, as the DAG, the page and the command line share it."""
