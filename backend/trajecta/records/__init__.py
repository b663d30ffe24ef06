"""The patient record, its validation and its reconciliation. No module here accesses the database."""
