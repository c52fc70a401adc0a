"""The commands. They join the algorithms to the executor, the store and the clock."""
