"""The SQLX tab in Airflow's UI. It runs in the API server, and needs no project files or BigQuery credentials."""
