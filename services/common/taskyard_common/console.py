"""Where browsers reach the console."""

import re

from taskyard._transport.channels import is_loopback
from taskyard.home import DEFAULT_HTTP_ADDRESS, Home


def dialled(listener: object) -> str:
    return re.sub(r"^(0\.0\.0\.0|\[::\]):", "127.0.0.1:", str(listener))


def console_url(home: Home) -> str:
    """Empty if the console is off."""
    if url := home.get("http_url"):
        return str(url)
    if home.get("http_listen") == "off":
        return ""
    address = str(home.get("address", "")).split(",")[0]
    if home.get("http_listen") or not address or is_loopback(address):
        place = dialled(home.get("http_listen", DEFAULT_HTTP_ADDRESS))
    else:  # Of a gateway on another machine, only the host is known.
        place = f"{address.rpartition(':')[0]}:{DEFAULT_HTTP_ADDRESS.rpartition(':')[2]}"
    return f"{'https' if home.uses_tls else 'http'}://{place}"
