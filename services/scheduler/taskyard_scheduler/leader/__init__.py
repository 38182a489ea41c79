"""The one writer. It applies gateways' input to the core, commits each batch, and then sends its output."""
