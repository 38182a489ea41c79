"""The running node: its control stream, its attempts' slots, its telemetry and its shutdown."""
