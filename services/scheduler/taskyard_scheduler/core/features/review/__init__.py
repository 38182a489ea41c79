"""Finished work, from its completion until it is merged or dismissed."""
