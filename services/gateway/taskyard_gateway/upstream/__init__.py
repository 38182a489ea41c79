"""The gateway's connections to the schedulers."""
