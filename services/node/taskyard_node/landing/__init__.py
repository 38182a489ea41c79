"""Landing work on a branch, and moving work onto one."""
