"""What runs a model file. Each runtime is imported only when it is first used."""

from boxwright.runtimes.model import MODEL_SUFFIXES, Model, find_batch_size, list_model_files, open_model

__all__ = ["MODEL_SUFFIXES", "Model", "find_batch_size", "list_model_files", "open_model"]
