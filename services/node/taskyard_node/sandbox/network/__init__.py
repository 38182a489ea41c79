"""A sandbox's outbound traffic, which all goes through the node's proxy."""
