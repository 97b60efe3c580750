"""From a model's shape and a GPU to a memory plan."""
