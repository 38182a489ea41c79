"""Pipelines: durable state over ordinary tasks.

A pipeline's parent task stands for it in lists and commands. That task stays pending, and out of the queue,
until the pipeline ends. Each step is a task too, made in the commit that stores the result before it, so a
crash neither loses nor repeats a stage.
"""
