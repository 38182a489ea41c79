"""Reaching the gateway, and the look-ups that many commands make there."""
