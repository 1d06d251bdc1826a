version: 1
name: a cut on an ordinary day
input: {link: NYC-DAL, headroom: 100, seed: 2}
expect:
  must_run: [merge, validate_sla, apply_plan]
  must_not_run: [escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [validate_sla], [apply_plan]]
