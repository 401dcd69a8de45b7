"""Users' tables: from a file or a data frame to features and classes."""
