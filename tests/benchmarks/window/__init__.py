"""`make smoothness`: the GUI thread's frame times and longest block, under heavy input."""
