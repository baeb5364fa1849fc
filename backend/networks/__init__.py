"""The networks. Attributes have the published tensors' names, so weights load as they are."""
