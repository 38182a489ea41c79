"""What tests, benchmarks and the chaos run share."""
