"""Users, credentials and roles."""
