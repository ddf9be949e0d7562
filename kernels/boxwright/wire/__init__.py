"""How tensors travel: their forms inside JSON, and the binary frame."""
