"""Asking an OpenID Connect provider who someone is, by the code flow with PKCE."""

import base64
import hmac
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from taskyard.errors import Code, TaskyardError
from taskyard_common.internal.v1.sessions_pb2 import AdmitPerson, Recheck, ReportRecheck
from taskyard_common.security.permissions import GROUP_PREFIX
from taskyard_common.settings import Settings

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

_ANSWER_SECONDS = 10
# Google lists no scope for a refresh token, and gives one only after its consent page.
_GOOGLE, _GOOGLES_OFFLINE = "https://accounts.google.com", {"access_type": "offline", "prompt": "consent"}
_OFFLINE = "offline_access"
# The first is the standard's. Some providers use the others for a token that they have ended.
_ENDED = ("invalid_grant", "access_denied", "invalid_request")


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
        scopes = ["openid", *self._settings.oidc_scopes]
        with _failing_as_provider():
            listed = (await self._client.load_server_metadata()).get("scopes_supported", ())
            if _OFFLINE in listed and "oidc_scopes" not in self._settings.model_fields_set:
                scopes.append(_OFFLINE)
            found = await self._client.create_authorization_url(
                callback,
                scope=" ".join(dict.fromkeys(scopes)),
                state=state,
                nonce=self._derived("nonce", state),
                code_verifier=self._derived("verifier", state),
                **(_GOOGLES_OFFLINE if self._settings.oidc_issuer.rstrip("/") == _GOOGLE else {}),
            )
        return str(found["url"])

    async def person(self, state: str, callback: str, code: str) -> AdmitPerson:
        settings = self._settings
        with _failing_as_provider():
            token = await self._client.fetch_access_token(
                callback, code=code, code_verifier=self._derived("verifier", state)
            )
        person = await self._person_in(token, self._derived("nonce", state))
        person.refresh_token = self._refresh_token_in(token)
        person.life_seconds = settings.oidc_days * 86_400
        if not person.refresh_token and "oidc_days" not in settings.model_fields_set:
            # The provider cannot be asked again, so its word holds only as long as it said.
            claims = token["userinfo"]
            person.life_seconds = min(person.life_seconds, claims["exp"] - claims["iat"])
        return person

    async def recheck(self, recheck: Recheck) -> ReportRecheck:
        from authlib.integrations.base_client import OAuthError
        from cryptography.fernet import InvalidToken

        with _failing_as_provider():
            try:
                earlier = self._cipher.decrypt(recheck.refresh_token).decode()
                token = await self._client.fetch_access_token(
                    grant_type="refresh_token", refresh_token=earlier
                )
            except (InvalidToken, OAuthError) as error:
                if isinstance(error, OAuthError) and error.error not in _ENDED:
                    raise
                return ReportRecheck(token_id=recheck.token_id, refused=True)
        report = ReportRecheck(token_id=recheck.token_id, refresh_token=self._refresh_token_in(token))
        with suppress(TaskyardError):  # An ID token is optional here, and the new refresh token must be kept.
            report.person.CopyFrom(await self._person_in(token, None))
        return report

    def _refresh_token_in(self, token: Any) -> bytes:
        return self._cipher.encrypt(str(given).encode()) if (given := token.get("refresh_token")) else b""

    async def _person_in(self, token: Any, nonce: str | None) -> AdmitPerson:
        settings, client = self._settings, self._client
        with _failing_as_provider():
            claims = token["userinfo"] = await client.parse_id_token(token, nonce)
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
        )

    def _derived(self, purpose: str, state: str) -> str:
        return hmac.digest(self._settings.link_token.encode(), f"{purpose} {state}".encode(), "sha256").hex()

    @cached_property
    def _cipher(self) -> "Fernet":
        from cryptography.fernet import Fernet

        return Fernet(base64.urlsafe_b64encode(bytes.fromhex(self._derived("refresh", ""))))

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
