version: 1
description: Run b2713bcfc7f7231b of clerk, 2026-12-30 10:56 UTC
input:
  messages:
    - $type: tuple
      items:
        - user
        - Hello
baseline: [[think], [tools], [think]]
