"""The scheduler as a state machine: commands and the time go in; rows, events and messages come out."""
