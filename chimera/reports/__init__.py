"""What people see: progress, tables and CSV."""
