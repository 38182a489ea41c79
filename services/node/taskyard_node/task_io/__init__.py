"""What goes into a task and what comes out: input, prompts, streams, results and their redaction."""
