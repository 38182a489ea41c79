"""One module for each command or group, named as it is typed and imported only when it is used.

A module's docstring is its line in `taskyard --help`, and its `app` is a typer.Typer. Every command
gets --json and --project without declaring them. commands/cancel.py is a small example.
"""
