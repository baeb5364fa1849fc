"""What can be done to make a material, a module each."""
