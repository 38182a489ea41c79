"""The life of an attempt: its slot, its time limit, its log and its report."""
