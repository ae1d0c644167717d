"""Builds Thunderloom.app on macOS or Linux, and checks it. See docs/dev/contributing.md."""
