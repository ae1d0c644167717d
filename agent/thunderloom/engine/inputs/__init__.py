"""Input processing on the leader: from a request to prompt tokens and checked settings."""
