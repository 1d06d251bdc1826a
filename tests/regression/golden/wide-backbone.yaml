version: 1
name: plenty of spare capacity
input: {link: NYC-LV, headroom: 800, demand: 0.9, seed: 7}
expect:
  must_run: [merge, validate_sla, apply_plan]
  must_not_run: [escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [validate_sla], [apply_plan]]
