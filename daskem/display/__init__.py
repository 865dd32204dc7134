"""Progress, summaries and the dashboard page. All are made from plain records, and not models."""
