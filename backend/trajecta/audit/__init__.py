"""The audit trail: which actor read, changed or exported which patient."""
