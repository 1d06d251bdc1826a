version: 1
name: a cut at peak hour, 2% over the headroom
input: {link: NYC-DAL, headroom: 100, demand: 1.02, seed: 4}
expect:
  must_run: [merge, validate_sla, apply_plan]
  must_not_run: [escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [rebalance], [validate_sla], [apply_plan]]
