"""What runs a model file. Each runtime is imported only when it is first used."""

from boxwright.runtimes.formats import MODEL_SUFFIXES, list_model_files, open_model
from boxwright.runtimes.model import ModelFile, find_batch_size

__all__ = ["MODEL_SUFFIXES", "ModelFile", "find_batch_size", "list_model_files", "open_model"]
