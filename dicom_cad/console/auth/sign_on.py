"""Single sign-on by OpenID Connect: the code flow with PKCE, and a role from the user's groups."""

import secrets
import time
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError

from dicom_cad.console.auth.accounts import Account
from dicom_cad.errors import DicomCadError
from dicom_cad.node.config.http import Oidc, Role
from dicom_cad.node.config.tls import web_trust
from dicom_cad.node.logs import describe

ATTEMPT_SECONDS = 600
_MOST_ATTEMPTS = 10_000
_FAILURES = (AuthlibBaseError, JoseError, httpx2.HTTPError, OSError, ValueError, KeyError, RuntimeError)


class SignOnFailed(DicomCadError):
    """The provider did not vouch for a user whom we admit."""


class SignOn:
    """Used from the event loop alone, so it needs no lock."""

    def __init__(self, settings: Oidc) -> None:
        self._settings = settings
        self._attempts: dict[str, dict[str, Any]] = {}
        self._provider = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret and settings.client_secret.get_secret_value(),
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(("openid", *settings.scopes))),
                "code_challenge_method": "S256",
                "verify": web_trust(settings.trusted),
                "trust_env": False,
                "timeout": 10,
            },
        )

    async def begin(self, callback: str, browser: str, back: str, *, afresh: bool) -> str:
        """The provider's page for this browser. With `afresh`, the provider must ask who it is."""
        try:
            options = {"prompt": "login"} if afresh else {}
            attempt = await self._provider.create_authorization_url(callback, **options)
        except _FAILURES as error:
            raise SignOnFailed(f"The sign-on provider cannot be used: {_cause(error)}.") from None
        ours = {"callback": callback, "browser": browser, "back": back, "at": time.monotonic()}
        self._attempts[attempt["state"]] = attempt | ours
        if len(self._attempts) > _MOST_ATTEMPTS:
            del self._attempts[next(iter(self._attempts))]
        return str(attempt["url"])

    async def finish(self, state: str, code: str, browser: str) -> tuple[Account, str]:
        """The user whom the provider vouches for, and the page that they wanted."""
        attempt = self._attempts.pop(state, None)
        # Otherwise a link could sign its victim in as the one who sent it.
        is_own = attempt and secrets.compare_digest(attempt["browser"].encode(), browser.encode())
        if not (attempt and is_own and time.monotonic() - attempt["at"] < ATTEMPT_SECONDS):
            raise SignOnFailed("This sign-on has expired, or was begun in another browser. Try again.")
        if not code:
            raise SignOnFailed("The sign-on provider did not let you in.")
        try:
            claims = await self._claims(attempt, code)
        except _FAILURES as error:
            raise SignOnFailed(f"The sign-on provider's answer is not accepted: {_cause(error)}.") from None
        return _account(claims, self._settings), attempt["back"]

    async def _claims(self, attempt: dict[str, Any], code: str) -> dict[str, Any]:
        provider, issuer = self._provider, self._settings.issuer.rstrip("/")
        token = await provider.fetch_access_token(
            attempt["callback"], code=code, code_verifier=attempt["code_verifier"]
        )
        required = {
            "iss": {"essential": True, "values": [issuer, f"{issuer}/"]},
            "aud": {"essential": True, "values": [self._settings.client_id]},
        }
        if not (claims := await provider.parse_id_token(token, attempt["nonce"], required)):
            raise SignOnFailed("The sign-on provider gave no ID token.")
        # Some providers keep names and groups out of the token.
        is_whole = "name" in claims and _groups(claims, self._settings.groups_claim)
        if not is_whole and "userinfo_endpoint" in provider.server_metadata:
            more = await provider.userinfo(token=token)
            return {**more, **claims} if more.get("sub") == claims["sub"] else dict(claims)
        return dict(claims)


def _account(claims: dict[str, Any], settings: Oidc) -> Account:
    # The brackets tell namesakes apart, and no token's user can have them in their name.
    login = claims.get("preferred_username") or claims.get("email") or claims["sub"]
    name = "".join(filter(str.isprintable, f"{str(claims.get('name') or 'User')[:100]} ({login})"))
    groups = _groups(claims, settings.groups_claim)
    roles: dict[Role, list[str]] = {"admin": settings.admin_groups, "reader": settings.reader_groups}
    for role, admitted in roles.items():
        if groups.intersection(admitted):
            return Account(name, role)
    raise SignOnFailed(f"{name} is in no group that may use this console. Ask its administrator.")


def _groups(claims: dict[str, Any], name: str) -> set[str]:
    """A name with dots may lead into a claim, as Keycloak's `realm_access.roles` does."""
    value: Any = claims
    for part in [name] if name in claims else name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return {str(group) for group in (value if isinstance(value, list) else [value]) if group}


def _cause(error: Exception) -> str:
    if isinstance(error, AuthlibBaseError | JoseError):
        return str(error)[:200]
    if isinstance(error, httpx2.HTTPStatusError):
        return f"it answered with HTTP status {error.response.status_code}"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "its certificate is not trusted"
    return "it does not answer" if isinstance(error, httpx2.HTTPError) else describe(error)
