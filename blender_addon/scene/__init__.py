"""Everything that reads or changes Blender data. Main thread only."""
