"""The rule of every RPC, by service. Every module here is loaded, and an RPC with no rule is not served."""
