"""Every call to MLflow: runs, logged models, the registry and the database file."""
