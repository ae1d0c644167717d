"""The ways in which families write a call's arguments. Each is parsed to JSON as it streams."""
