"""Pictures: the leader encodes them, and every stage takes their features from the step."""
