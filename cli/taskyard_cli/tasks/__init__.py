"""What the commands on tasks share: submitting, following, listing, and bringing results home."""
