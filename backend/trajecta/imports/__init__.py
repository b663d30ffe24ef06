"""File imports, shared by the dashboard, the API and the command line."""
