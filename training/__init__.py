"""Training: the seven stages of the paper, on the networks that the backend runs."""
