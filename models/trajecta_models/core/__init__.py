"""Types that all models share."""
