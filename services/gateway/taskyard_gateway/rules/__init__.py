"""The rule of every RPC, by service. `table` lists them all."""
