version: 1
name: a cut on a launch day, 7% over the headroom
input: {link: NYC-SF, headroom: 100, demand: 1.07, seed: 5}
expect:
  must_run: [merge, validate_sla, apply_plan]
  must_not_run: [escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [rebalance], [validate_sla], [apply_plan]]
