"""The Qt widgets: one package for each screen, and the theme and controls that they share."""
