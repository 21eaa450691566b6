"""A model against a reference → an accuracy record."""
