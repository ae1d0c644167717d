"""`thunderloom doctor`: its checks, the set-up assistant and the self-test."""
