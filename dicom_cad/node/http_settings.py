"""The [http] table of the settings."""

from dicom_cad.node.peers import Port, Section


class Http(Section):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Port = 8112
