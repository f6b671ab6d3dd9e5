"""The graph of layers, and the builder that folds its constants."""
