version: 1
description: Run 23eb1fdddf06a90b of lead, 2026-12-30 10:51 UTC
input:
  messages:
    - $type: tuple
      items:
        - user
        - Hello
baseline: [[model], [tools], [model]]
