"""A model against an independent reference → an accuracy record."""
