dag_id: shop
description: A day of a small shop, from the checkout's export to the reports
schedule: "@daily"
start_date: 2026-01-01
vars:
  day: "{{ local_ds }}"
run_vars:
  faulty_export: boolean
task_args:
  - {actions: [paid_orders], assertions: gate}
