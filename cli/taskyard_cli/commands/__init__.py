"""One module for each command or group, named as it is typed and imported only when it is used.

A module's docstring is its line in `taskyard --help`, and it defines a Click command of its own
name. Every command gets --json and --project without declaring them. commands/cancel.py is a small example.
"""
