"""The starter's own preparation: its composed samples and its two small CLIP towers."""
