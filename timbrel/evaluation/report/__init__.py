"""The statistics of an evaluation, and the tables, charts and page that show them."""
