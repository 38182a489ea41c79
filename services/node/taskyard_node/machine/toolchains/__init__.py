"""Which of the operator's installed toolchains a shell would pick. It reads files, and runs nothing."""
