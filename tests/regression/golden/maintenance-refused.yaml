version: 1
name: New York is in a maintenance window, and the plan is refused
input: {link: DAL-LV, headroom: 100, maintenance: [nyc], seed: 9}
resume: [refuse]
expect:
  must_run: [merge, validate_sla, apply_plan, escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [escalate_to_human], [validate_sla], [apply_plan]]
