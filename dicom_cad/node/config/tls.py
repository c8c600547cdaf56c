"""The contexts for TLS."""

import ssl
from pathlib import Path

from dicom_cad.errors import DicomCadError
from dicom_cad.node.config.settings import Tls


def tls_context(tls: Tls, *, server: bool) -> ssl.SSLContext:
    """For one end of a DICOM connection, with a certificate on both sides (PS3.15 B.12)."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_verify_locations(tls.trusted)
        # An empty password, so that an encrypted key is an error and not a prompt.
        context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise DicomCadError(
            f"Cannot use the [tls] files, which must be PEM, with an unencrypted key that fits: {error}"
        ) from None
    return context


def web_trust(trusted: Path | None) -> ssl.SSLContext:
    """A context for HTTPS that trusts these authorities, or else the system's."""
    context = ssl.create_default_context(cafile=trusted)
    # Python's strict check refuses the certificates of many a hospital's own authority.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
