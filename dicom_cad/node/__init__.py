"""The DICOM node: listener, spool, durable work and delivery."""
