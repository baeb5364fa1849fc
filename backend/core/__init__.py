"""What the engine and the add-on share.

Standard library only: the add-on carries this folder whole.
"""
