"""A package, so that the package-scoped fixtures stop their three agents after these tests."""
