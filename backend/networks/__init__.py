"""The networks. Attribute names follow the published tensor names, so that weights load and save as
they are.
"""
