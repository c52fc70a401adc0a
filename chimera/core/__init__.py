"""The plain data that the layers exchange: tasks, trials and predictions."""
