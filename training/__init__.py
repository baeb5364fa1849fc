"""Training: the paper's stages and the starter's, on the networks that the backend runs."""
