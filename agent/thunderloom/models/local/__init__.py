"""Model files on this Mac: the store, downloads into it, and other programs' folders."""
