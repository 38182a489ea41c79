"""What gRPC and HTTP share: authorise a request, validate it and pass it to a scheduler."""
