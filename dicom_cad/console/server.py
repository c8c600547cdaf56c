"""The console's process, which `serve` supervises."""

import asyncio
import os
import socket
import threading
from concurrent.futures import Future

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from dicom_cad.errors import DicomCadError
from dicom_cad.node.config.http import Http
from dicom_cad.node.config.settings import Settings
from dicom_cad.node.logs import log

DRAIN_SECONDS = 20
MAX_HEAD_BYTES = 64 << 10
REQUEST_SECONDS = 30.0
"""From connecting to the end of the first request's headers."""


class _Protocol(HttpToolsProtocol):
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """uvicorn would keep a connection that never asks for anything for ever."""
        super().connection_made(transport)
        self.loop.call_later(REQUEST_SECONDS, self._close_if_unused)

    def _close_if_unused(self) -> None:
        if not self.cycle:
            self.transport.close()

    def data_received(self, data: bytes | memoryview) -> None:
        """httptools would gather headers, or a body's trailers, without end."""
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The headers are over the limit of {MAX_HEAD_BYTES >> 10} KiB.")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)


class _Server(uvicorn.Server):
    """It sleeps until the end, where uvicorn's own loop would wake ten times a second."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.loop: Future[asyncio.AbstractEventLoop] = Future()
        self.stopped = asyncio.Event()

    async def main_loop(self) -> None:
        self.loop.set_result(asyncio.get_running_loop())
        await self.stopped.wait()


class ConsoleService:
    """Serves HTTP on a thread of its own. Making one raises if it cannot listen."""

    def __init__(self, settings: Settings) -> None:
        http = settings.http
        listening = _listen(http)
        from dicom_cad.console.app import create_app
        from dicom_cad.console.context import Console

        console = Console(settings)
        config = uvicorn.Config(
            create_app(console),
            ssl_certfile=http.certificate,
            ssl_keyfile=http.key,
            # An encrypted key is then an error, and not a prompt.
            ssl_keyfile_password=" ",
            ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
            # A query may hold a patient's name.
            access_log=False,
            log_config=None,
            lifespan="off",
            http=_Protocol,
            ws="none",
            proxy_headers=False,
            timeout_keep_alive=15,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        try:
            config.load()
        except OSError:
            listening.close()
            raise DicomCadError(
                "http.certificate and http.key must be PEM files that fit, with an unencrypted key"
            ) from None
        self._server = _Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listening],), daemon=True)
        self._thread.start()
        self._loop = self._server.loop.result()
        log("console ready", url=_url(http), token_file=console.accounts.token_file)

    def tick(self) -> None:
        """Returns once the event loop has shown that it is alive."""
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop).result()

    def stop(self) -> None:
        """Lets the requests in progress finish."""
        self._loop.call_soon_threadsafe(self._server.stopped.set)
        self._thread.join()


def _listen(http: Http) -> socket.socket:
    family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
    try:
        listening = socket.create_server(
            (http.host, http.port), family=family, dualstack_ipv6=http.host == "::"
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise DicomCadError(
            f"Cannot listen for HTTP on {http.host}, port {http.port}: {cause}. Choose another with "
            "--http-port or http.port"
        ) from None
    # Accepted connections inherit it. Without it a kept connection waits 40 ms for each answer.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def _url(http: Http) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(http.host, http.host)
    return f"http{'s' if http.certificate else ''}://{f'[{host}]' if ':' in host else host}:{http.port}/"
