"""The app's state and actions, without widgets. Views observe it through `changed` signals."""
