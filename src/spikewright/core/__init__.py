"""What every other part needs: errors, settings, random streams and files."""
