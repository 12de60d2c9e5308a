"""Variable-length data in static shapes: built on the host, masked and pooled on the device."""
