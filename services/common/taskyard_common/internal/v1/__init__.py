"""Generated stubs of the link between gateway and scheduler, and of stored records."""
