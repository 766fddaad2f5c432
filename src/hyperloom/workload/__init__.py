"""Starting the user's program, and processes that run its code."""
