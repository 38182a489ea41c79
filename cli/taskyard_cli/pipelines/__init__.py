"""What the `pipeline` command is made of."""
