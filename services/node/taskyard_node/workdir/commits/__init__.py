"""The commits that an attempt starts from, and those that record its work."""
