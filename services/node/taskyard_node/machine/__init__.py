"""What the operator has set up on this machine: package mirrors and language toolchains."""
