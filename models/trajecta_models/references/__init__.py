"""Published growth and lung function references."""
