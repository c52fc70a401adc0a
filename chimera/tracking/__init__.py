"""Every call to MLflow: the store, runs, logged models and the registry."""
