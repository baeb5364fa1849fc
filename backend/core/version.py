"""The release, and the formats that it reads and writes."""

VERSION = "0.2.0"
PROTOCOL_VERSION = 1
MATERIAL_FORMAT = 1
