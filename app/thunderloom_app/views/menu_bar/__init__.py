"""The menu-bar item, which is the only interface while the app runs in the background."""
