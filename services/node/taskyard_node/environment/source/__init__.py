"""Reading a commit's files without a checkout."""
