"""`python -m chimera`, which is how the MLproject file runs the commands."""

from chimera.cli.main import main

main(prog_name="chimera")
