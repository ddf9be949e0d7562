"""What the server and the SDK send each other: binary frames, JSON and headers."""
