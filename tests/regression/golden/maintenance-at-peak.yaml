version: 1
name: a maintenance window, and the rest still do not fit
input: {link: NYC-SF, headroom: 100, demand: 1.28, maintenance: [lv], seed: 11}
resume: [approve]
expect:
  must_run: [merge, validate_sla, apply_plan, escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [rebalance], [escalate_to_human], [validate_sla], [apply_plan]]
