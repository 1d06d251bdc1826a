version: 1
name: two regions are in maintenance windows
input: {link: LV-SF, headroom: 100, maintenance: [dal, sf], seed: 10}
resume: [approve]
expect:
  must_run: [merge, validate_sla, apply_plan, escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [escalate_to_human], [validate_sla], [apply_plan]]
