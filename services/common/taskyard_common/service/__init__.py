"""What makes a process a service: its start, settings, gRPC server, probes, metrics and traces."""
