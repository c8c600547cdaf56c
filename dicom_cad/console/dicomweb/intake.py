"""Takes a STOW-RS body into the spool as it comes, by the same way as C-STORE."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress

from fastapi import HTTPException, Request, Response
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from dicom_cad.console.dicomweb.answer import Stored, answer
from dicom_cad.console.dicomweb.runs import Runs
from dicom_cad.errors import DicomCadError
from dicom_cad.imaging.dicom.attributes import Attributes
from dicom_cad.imaging.dicom.dicom_file import read_header, silence_pydicom
from dicom_cad.node.ingest.intake import Intake
from dicom_cad.node.ingest.upload import Refused, Status, Upload
from dicom_cad.node.storage.database import Store
from dicom_cad.node.storage.records import Sender

SILENCE_SECONDS = 60.0
MAX_OBJECTS = 50_000
"""In one request."""
_DICOM = b"application/dicom"


class StowIntake:
    """The receiving end of STOW-RS."""

    def __init__(self, store: Store) -> None:
        silence_pydicom()
        self._store, self._runs = store, Runs(store)
        # A request takes one. Its thread stores each object, in order, while the next is read.
        self._storers = [ThreadPoolExecutor(1) for _ in range(store.settings.max_associations)]

    async def receive(self, request: Request, sender: Sender, study_uid: str) -> Response:
        """Stores the objects of one request, and answers it."""
        boundary = _boundary(request)
        if not self._storers:
            raise HTTPException(503, "max_associations is reached: try again.", {"Retry-After": "5"})
        run, loop, whole = self._runs.begin(sender), asyncio.get_running_loop(), False
        storer = self._storers.pop()
        outcomes: list[asyncio.Future[Stored]] = []
        try:
            async with aclosing(self._uploads(request, boundary)) as uploads:
                async for upload in uploads:
                    outcomes.append(loop.run_in_executor(storer, _store, run.intake, upload, study_uid))
                    if len(outcomes) > MAX_OBJECTS:
                        raise HTTPException(413, f"A request may hold {MAX_OBJECTS:,} objects.")
                    if len(outcomes) > 2:
                        await outcomes[-3]
            whole = True
        finally:
            try:
                may_go_on = whole and len(outcomes) == 1 and not (await outcomes[0]).failure
                await self._runs.end(run, storer, whole=whole, may_go_on=may_go_on)
            finally:
                self._storers.append(storer)
        if not outcomes:
            raise HTTPException(400, "The request holds no objects.")
        return answer([await outcome for outcome in outcomes], request.headers.get("Accept", ""))

    async def _uploads(self, request: Request, boundary: bytes | None) -> AsyncGenerator[Upload]:
        parts = _Parts(self._store)
        try:
            write = parts.parser(boundary).write if boundary else parts.write
            if not boundary:
                parts.begin()
            chunks = request.stream()
            while True:
                async with asyncio.timeout(SILENCE_SECONDS):
                    chunk = await anext(chunks, None)
                if chunk is None:
                    break
                write(chunk)
                while parts.whole:
                    yield parts.whole.popleft()
            if not boundary:
                parts.end()
                yield parts.whole.popleft()
            elif not parts.closed:
                raise HTTPException(400, "The body ends before its closing boundary.")
        except FormParserError:
            raise HTTPException(400, "The body is not valid multipart, or has another boundary.") from None
        except Refused as refusal:
            raise HTTPException(413, f"Refused: {refusal}.") from None
        except TimeoutError:
            raise HTTPException(408, f"Nothing came for {SILENCE_SECONDS:g} seconds.") from None
        finally:
            parts.drop()


class _Parts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._current: Upload | None = None
        self.whole: deque[Upload] = deque()
        self.closed = False

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_headers_finished": self.begin,
                "on_part_data": self.write,
                "on_part_end": self.end,
                "on_end": self._close,
            },
        )

    def begin(self) -> None:
        self._current = Upload(self._store)

    def write(self, data: bytes, start: int = 0, end: int | None = None) -> None:
        assert self._current
        self._current.write(memoryview(data)[start:end])

    def end(self) -> None:
        assert self._current
        self.whole.append(self._current)
        self._current = None

    def _close(self) -> None:
        self.closed = True

    def drop(self) -> None:
        for upload in filter(None, (self._current, *self.whole)):
            upload.close()


def _boundary(request: Request) -> bytes | None:
    """None for a body that is one DICOM file."""
    kind, options = parse_options_header(request.headers.get("Content-Type"))
    options = {name.lower(): value for name, value in options.items()}
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise HTTPException(415, "Send the body without Content-Encoding.")
    if kind == _DICOM:
        return None
    if kind != b"multipart/related" or options.get(b"type", _DICOM).lower() != _DICOM:
        raise HTTPException(415, 'Send multipart/related; type="application/dicom", or application/dicom.')
    if not options.get(b"boundary"):
        raise HTTPException(400, "Content-Type names no boundary.")
    return options[b"boundary"]


def _store(intake: Intake, upload: Upload, study_uid: str) -> Stored:
    try:
        if study_uid and (values := _peek(upload)) and values.text("StudyInstanceUID") != study_uid:
            raise Refused(Status.DOES_NOT_MATCH, "the object is of another study than the URL names")
        return _stored(intake.store(upload))
    except Refused as refusal:
        return _stored(_peek(upload), refusal.status, str(refusal))
    finally:
        upload.close()


def _peek(upload: Upload) -> Attributes | None:
    with suppress(DicomCadError):
        return Attributes.of(read_header(upload.file))
    return None


def _stored(values: Attributes | None, failure: int = 0, comment: str = "") -> Stored:
    class_uid, instance_uid = (
        values.text(name)[:64] if values else "" for name in ("SOPClassUID", "SOPInstanceUID")
    )
    return Stored(class_uid, instance_uid, int(failure), comment)
