"""The OpenAI and Anthropic HTTP APIs, as thin translations to and from one request type."""
