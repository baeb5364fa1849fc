"""What the starter is taught: its subjects, their wordings, and pictures of them."""
