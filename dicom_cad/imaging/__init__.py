"""Files and datasets to normalised slices: reading, selection, geometry, normalisation."""
