"""The only door: authenticates, authorises, validates and translates."""
