"""The built-in kinds of executor. taskyard_node.contract says what each provides."""
