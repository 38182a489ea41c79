"""Making a checkout ready to work in: its tools, its variables and its setup."""
