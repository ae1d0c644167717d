"""The OpenAI, Anthropic and Ollama HTTP APIs, as thin translations to and from one request type."""
