"""Work out a model file's spec, read specs from files, and run a model on images."""
