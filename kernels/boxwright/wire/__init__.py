"""What both sides of a connection share: the forms of a tensor, the binary frame, and keys and ids."""
