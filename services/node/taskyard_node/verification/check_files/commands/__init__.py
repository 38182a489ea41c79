"""Finds the files that a check's command runs, through scripts, Makefiles and test runners."""
