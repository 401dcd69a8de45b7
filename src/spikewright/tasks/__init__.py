"""What an agent is trained on and scored on."""
