version: 1
name: no region has a path left
input: {link: NYC-DAL, headroom: 100, maintenance: [nyc, dal, lv, sf], seed: 12}
resume: [refuse]
expect:
  must_run: [merge, validate_sla, apply_plan, escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [escalate_to_human], [validate_sla], [apply_plan]]
