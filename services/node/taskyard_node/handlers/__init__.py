"""What an attempt does in its workdir. Each kind of task has a handler."""
