- insert:
    - id: taskyard
      name: dsh-taskyard
