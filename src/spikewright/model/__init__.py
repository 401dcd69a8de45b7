"""What an agent is made of, as plain data: neurons, codings, layers and spaces."""
