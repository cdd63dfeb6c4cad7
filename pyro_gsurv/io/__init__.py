"""Reading logs from files."""
