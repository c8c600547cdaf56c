"""The dicom-cad command: one thin file a subcommand."""
