"""What the server and the SDK send each other: frames, JSON and headers."""
