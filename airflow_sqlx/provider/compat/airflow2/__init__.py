"""What only Airflow 2.11 needs. Its tasks read the metadata database themselves."""
