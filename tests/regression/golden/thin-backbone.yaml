version: 1
name: little spare capacity
input: {link: DAL-SF, headroom: 20, demand: 1.04, seed: 6}
expect:
  must_run: [merge, validate_sla, apply_plan]
  must_not_run: [escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [rebalance], [validate_sla], [apply_plan]]
