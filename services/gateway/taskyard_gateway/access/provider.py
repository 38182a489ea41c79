"""Asking an OpenID Connect provider who someone is, by the code flow with PKCE."""

import hmac
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from taskyard.errors import Code, TaskyardError
from taskyard_common.internal.v1.sessions_pb2 import AdmitPerson
from taskyard_common.permissions import GROUP_PREFIX
from taskyard_common.settings import Settings

_ANSWER_SECONDS = 10


def refusal(reason: str, cause: str) -> TaskyardError:
    return TaskyardError(Code.UNAUTHENTICATED, cause, reason=reason)


class Provider:
    """It keeps nothing about a sign-in, so any gateway can finish what another began."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @property
    def is_set(self) -> bool:
        return bool(self._settings.oidc_issuer)

    async def address(self, state: str, callback: str) -> str:
        """Where to send the browser."""
        with _failing_as_provider():
            found = await self._client.create_authorization_url(
                callback,
                state=state,
                nonce=self._derived("nonce", state),
                code_verifier=self._derived("verifier", state),
            )
        return str(found["url"])

    async def person(self, state: str, callback: str, code: str) -> AdmitPerson:
        settings, client = self._settings, self._client
        with _failing_as_provider():
            token = await client.fetch_access_token(
                callback, code=code, code_verifier=self._derived("verifier", state)
            )
            claims = token["userinfo"] = await client.parse_id_token(token, self._derived("nonce", state))
            # A provider may keep all but the subject out of the ID token.
            wanted = {settings.oidc_name_claim, settings.oidc_groups_claim}
            if not wanted <= claims.keys() and "userinfo_endpoint" in client.server_metadata:
                claims = {**await client.userinfo(token=token), **claims}
        name = claims.get(settings.oidc_name_claim)
        if not isinstance(name, str):
            raise refusal("PROVIDER_FAILED", f"The provider gave no claim {settings.oidc_name_claim}")
        if settings.oidc_name_claim == "email" and claims.get("email_verified") not in (True, "true"):
            raise refusal("UNVERIFIED", "The provider has not verified the address")
        groups = claims.get(settings.oidc_groups_claim) or []
        return AdmitPerson(
            name=name,
            subject=f"{claims['iss']} {claims['sub']}",
            groups=[f"{GROUP_PREFIX}{each}" for each in (groups if isinstance(groups, list) else [groups])],
            life_seconds=settings.oidc_days * 86_400,
        )

    def _derived(self, purpose: str, state: str) -> str:
        return hmac.digest(self._settings.link_token.encode(), f"{purpose} {state}".encode(), "sha256").hex()

    @cached_property
    def _client(self) -> Any:
        from authlib.integrations.starlette_client import (
            OAuth,  # Slow to import, and most gateways need none.
        )

        settings = self._settings
        return OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret or None,
            server_metadata_url=f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(["openid", *settings.oidc_scopes])),
                "code_challenge_method": "S256",
                "timeout": _ANSWER_SECONDS,
            },
        )


@contextmanager
def _failing_as_provider() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The network, a refusal, or an answer of any wrong shape.
        raise refusal("PROVIDER_FAILED", f"{type(error).__name__}: {error}") from error
