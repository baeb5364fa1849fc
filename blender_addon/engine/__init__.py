"""The private Python environment and the worker process in it. Nothing here imports `bpy`."""
