"""What every handler builds on: the feature interface, reads from the store, paging and the audit log."""
