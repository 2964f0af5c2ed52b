"""What listing and preparing a large corpus came to, kept so that the next start need not open its files."""
