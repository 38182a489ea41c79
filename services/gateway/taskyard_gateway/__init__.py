"""The only public endpoint: it authenticates, authorises, validates and translates."""
