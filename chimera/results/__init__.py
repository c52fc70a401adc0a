"""A registered ensemble, and all that is read back from one."""
