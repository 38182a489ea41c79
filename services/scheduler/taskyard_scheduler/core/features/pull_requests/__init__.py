"""What bridges know of pull requests, and the leases that let one bridge at a time act."""
