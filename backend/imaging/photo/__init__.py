"""From a photograph to a flat, evenly lit picture that tiles."""
