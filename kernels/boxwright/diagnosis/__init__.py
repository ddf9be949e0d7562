"""Explain heads that do not suit their spec: `inspect`, the hints in shape errors, and warnings."""
