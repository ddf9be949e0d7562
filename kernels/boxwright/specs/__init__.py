"""What a user says about a detector and a call, and the layout that follows from it."""
