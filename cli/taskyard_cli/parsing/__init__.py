"""What commands read: arguments, flags, the forms of their values, and input files."""
