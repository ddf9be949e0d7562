"""From many images' evaluations to the figures for them all."""
