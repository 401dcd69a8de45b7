"""What the methods that follow a gradient share."""
