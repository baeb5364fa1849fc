"""Work that takes a while: what it is, the queue that it waits in, and how its results land."""
