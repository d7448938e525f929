"""The tab in Airflow's UI. It runs in the API server, and reads only Airflow's database."""
