"""The two databases that implement base.Store."""
