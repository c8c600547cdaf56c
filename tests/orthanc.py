"""A real PACS for tests: Orthanc, answering loopback callers only."""

import json
import os
import subprocess
from io import BytesIO
from pathlib import Path

import httpx
import pydicom

from tests.needs import free_port, missing, program
from tests.running_node import eventually

PLUGINS = Path(os.environ.get("ORTHANC_PLUGINS", "/usr/share/orthanc/plugins"))
LOOPBACK = "127.0.0.1"


class Orthanc:
    """`modalities` maps a name to the (AE title, port) of a peer on loopback.

    Orthanc cannot be bound to one address, so it is told to refuse everything but those peers: a DICOM
    caller, `storescu` too, must use one of their AE titles or one of `callers`.
    """

    ae_title = "ORTHANC"

    def __init__(
        self,
        folder,
        *,
        modalities=None,
        callers=(),
        config=None,
        env=None,
        lua=None,
        dicomweb=True,
        dicom_port=None,
    ):
        self._program = program("Orthanc")
        self._folder = Path(folder) / "orthanc"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._env = os.environ | {"TCP_NODELAY": "1"} | (env or {})
        self.dicom_port, self.http_port = dicom_port or free_port(), free_port()
        self.url = f"http://{LOOPBACK}:{self.http_port}"
        self.dicomweb_url = f"{self.url}/dicom-web"
        plugins = [PLUGINS / "libOrthancDicomWeb.so"] if dicomweb else []
        if not all(plugin.exists() for plugin in plugins):
            missing("Orthanc's DICOMweb plugin is not installed")
        peers = {f"caller{n}": (title, 1) for n, title in enumerate(callers)} | (modalities or {})
        (self._folder / "script.lua").write_text(lua or "", encoding="utf-8")
        settings = {
            "StorageDirectory": str(self._folder / "storage"),
            "DicomAet": self.ae_title,
            "DicomPort": self.dicom_port,
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": False,
            "DicomAlwaysAllowEcho": False,
            "DicomAlwaysAllowStore": False,
            "DicomCheckModalityHost": True,
            "DicomModalities": {name: [title, LOOPBACK, port] for name, (title, port) in peers.items()},
            "Plugins": [str(plugin) for plugin in plugins],
            "LuaScripts": [str(self._folder / "script.lua")],
        }
        (self._folder / "orthanc.json").write_text(json.dumps(settings | (config or {})), encoding="utf-8")

    def __enter__(self):
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        with (self._folder / "log").open("ab") as log:
            command = [self._program, str(self._folder / "orthanc.json")]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self._env)
        try:
            eventually(self._is_up)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        # A polite stop takes seconds, and nothing it stores outlives the test.
        self.process.kill()
        self.process.wait()
        self.http.close()

    def _is_up(self):
        assert self.process.poll() is None, f"Orthanc stopped:\n{self.log}"
        try:
            return self.http.get("/system").is_success
        except httpx.TransportError:
            return False

    @property
    def log(self):
        return (self._folder / "log").read_text(encoding="utf-8", errors="replace")

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def upload(self, datasets):
        for dataset in datasets:
            file = BytesIO()
            dataset.save_as(file, enforce_file_format=True)
            self.http.post("/instances", content=file.getvalue()).raise_for_status()

    def datasets(self, **query):
        """The stored objects that match, as in `datasets(Modality="SR")`."""
        found = self.http.post("/tools/find", json={"Level": "Instance", "Query": query}).raise_for_status()
        files = (self.http.get(f"/instances/{name}/file").raise_for_status() for name in found.json())
        return [pydicom.dcmread(BytesIO(file.content)) for file in files]
