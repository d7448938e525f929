"""What only Airflow 3 needs. Its tasks ask their supervisor, and have no database."""
