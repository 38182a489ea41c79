"""The public calls that the leader handles, by subject. Every module here is loaded.

A handler checks everything before it changes anything, so a refusal leaves no trace.
"""
