"""A listening study: making the page for listeners, and adding their votes to the report."""
