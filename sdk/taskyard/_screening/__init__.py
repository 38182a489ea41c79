"""The rules behind the prompt guard and redaction."""
