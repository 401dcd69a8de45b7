"""Things to look at: figures, a report in one HTML file, and video."""
