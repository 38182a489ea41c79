"""The models of the node's config file. taskyard_node.config_file reads it."""
