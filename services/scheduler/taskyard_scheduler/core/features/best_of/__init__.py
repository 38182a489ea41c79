"""Best of N: a task that stands for several candidates, and ends with the work of one."""
