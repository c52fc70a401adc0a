"""The bee colony and the race. Both work on plain data, with no torch."""
