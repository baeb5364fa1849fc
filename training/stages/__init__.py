"""What each stage trains, and its loss."""
