"""Treatments, diagnoses, milestones and ends of follow-up."""
