"""What the outputs over HTTP share: one careful client, and what a status means for a delivery."""

import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import httpx

from dicom_cad import __version__
from dicom_cad.node.associations import ANSWER_SECONDS, CONNECT_SECONDS, ConnectionLost, PeerError, no_answer
from dicom_cad.node.config.peers import Peer
from dicom_cad.node.config.tls import web_trust

_LONGEST_ANSWER = 1 << 20
_REMEDIES = {401: "check authorization", 403: "check authorization", 404: "check url", 405: "check url"}


class Answer(NamedTuple):
    """What a server answered."""

    status: int
    body: bytes
    is_page: bool
    """It is a web page, such as a login page in front of the server, which says 200 to anything."""

    def require_success(self) -> None:
        """Raises PeerError for any status but 2xx."""
        status = self.status
        if not 200 <= status < 300:
            remedy = (
                "redirects are not followed, so give the final url" if status < 400 else _REMEDIES.get(status)
            )
            passing = status >= 500 or status in (408, 425, 429)
            message = f"the peer answered with HTTP status {status}" + (f": {remedy}" if remedy else "")
            raise PeerError(message, permanent=not passing)


@dataclass(frozen=True)
class Server:
    """A peer's server."""

    client: httpx.Client
    url: httpx.URL

    def ask(self, headers: Mapping[str, str], body: bytes | None, path: str | None = None) -> Answer:
        """Posts the body, or without one gets. `path` takes the place of the url's."""
        url = self.url if path is None else self.url.copy_with(path=path)
        answer, deadline = b"", time.monotonic() + ANSWER_SECONDS
        try:
            with self.client.stream(
                "GET" if body is None else "POST", url, content=body, headers=headers
            ) as response:
                for chunk in response.iter_bytes():
                    answer += chunk
                    if len(answer) > _LONGEST_ANSWER or time.monotonic() > deadline:
                        raise ConnectionLost("the peer's answer does not end")
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ConnectionLost("its certificate is not trusted, or is for another host") from None
            raise ConnectionLost("the connection ended before the peer answered") from None
        is_page = response.is_success and bool(answer) and "html" in response.headers.get("Content-Type", "")
        return Answer(response.status_code, answer, is_page)


@contextmanager
def reach(peer: Peer) -> Iterator[Server]:
    """One connection. Entering it raises PeerError if the server is away."""
    try:
        url = httpx.URL(str(peer.url))
        secure = url.scheme == "https"
        trust = secure and web_trust(peer.trusted)
    except httpx.InvalidURL, OSError:
        raise PeerError("its url is invalid, or its trusted file is not PEM", permanent=True) from None
    port = url.port or (443 if secure else 80)
    try:
        # A server that is away must fail here, so that all that it is owed waits together.
        socket.create_connection((url.host, port), CONNECT_SECONDS).close()
    except (OSError, UnicodeError, OverflowError) as error:
        raise no_answer(url.host, port, error) from None
    headers = {"User-Agent": f"dicom-cad/{__version__}"}
    if peer.authorization:
        headers["Authorization"] = peer.authorization.get_secret_value().strip()
    timeout = httpx.Timeout(ANSWER_SECONDS, connect=CONNECT_SECONDS)
    # Neither a redirect nor a proxy from the environment may take a patient's report elsewhere.
    with httpx.Client(
        headers=headers, verify=trust, timeout=timeout, follow_redirects=False, trust_env=False
    ) as client:
        yield Server(client, url)
