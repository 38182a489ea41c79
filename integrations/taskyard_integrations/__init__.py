"""Clients that bring work from other systems."""
