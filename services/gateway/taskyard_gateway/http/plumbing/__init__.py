"""What every route uses: reading a request, and writing a response or a stream."""
