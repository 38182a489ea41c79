"""Links that sign a browser in to the console."""

from taskyard import AsyncClient
from taskyard.v1.session_service_pb2 import CreateSignInCodeRequest


async def sign_in_link(client: AsyncClient, base_url: str) -> str:
    """The browser gets the rights of the client's token. The code is in the URL's fragment,
    which no server or proxy logs."""
    code = (await client.call(CreateSignInCodeRequest())).code
    return f"{base_url.rstrip('/').removesuffix('/panel')}/panel#code={code}"
