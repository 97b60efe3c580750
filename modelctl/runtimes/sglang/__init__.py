"""SGLang, as of release 1.0.1."""
