"""What `taskyard doctor` and `taskyard env` run on this machine, with no scheduler."""
