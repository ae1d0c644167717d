"""`plan`, `profile` and `bench`: predict and measure speed."""
