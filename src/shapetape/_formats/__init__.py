"""File formats: arrays and their labels, to and from bytes. Knows no tensor classes and no models."""
