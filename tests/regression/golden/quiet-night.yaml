version: 1
name: a cut on a quiet night
input: {link: DAL-LV, headroom: 100, demand: 0.4, seed: 1}
expect:
  must_run: [merge, validate_sla, apply_plan]
  must_not_run: [escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [validate_sla], [apply_plan]]
