"""Statistical models, with no database or web dependency, so that they can be used from a notebook."""
