"""Artifacts: their index in the database, and their bytes there or in S3."""
