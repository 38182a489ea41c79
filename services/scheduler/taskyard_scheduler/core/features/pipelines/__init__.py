"""Pipelines: durable state over ordinary tasks.

A pipeline's own task, its head, stays pending and out of the queue until the pipeline ends. Each step
is made in the commit that stores the result before it, so a crash neither loses nor repeats a stage.
"""
