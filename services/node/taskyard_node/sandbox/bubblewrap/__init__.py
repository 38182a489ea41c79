"""The default isolation mode: Linux namespaces, made by bubblewrap."""
