"""The public calls that any replica serves from the store, by subject. Every module here is loaded."""
