"""Stan, diagnostics and numerical methods that models share."""
