"""Programme plug-ins and the clinical logic that they share."""
