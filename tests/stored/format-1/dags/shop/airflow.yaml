vars:
  day: "{{ ds }}"
run_vars:
  day: date
default_args: {retries: 0}
dags:
  - dag_id: shop_daily
    select: {tags: [daily]}
    max_active_runs: 2
  - dag_id: shop_backfill
    select: {actions: [orders]}
    dataset_suffix: backfill
    schedule: "@daily"
    start_date: 2025-12-01
    end_date: 2026-01-02
    catchup: false
  - dag_id: shop_deferred
    select: {actions: [orders]}
    dataset_suffix: deferred
    schedule: "@daily"
    start_date: 2026-01-01
    end_date: 2026-01-02
    catchup: true
    deferrable: true
  - dag_id: shop_scripts
    select: {tags: [scripts]}
    dataset_suffix: scripts
  - dag_id: shop_layout
    select: {actions: [events]}
    dataset_suffix: layout
  - dag_id: shop_checked
    select: {tags: [checked]}
    dataset_suffix: checked
  - dag_id: shop_by_hand
    select: {actions: [orders, invoices, load_log]}
    dataset_suffix: by_hand
